// The connecting side of wireup: it connects, checks the peer, and passes the memory file.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>

#include "base/timers.hpp"
#include "transports/shm/connection.hpp"
#include "transports/shm/wireup.hpp"
#include "util/non_movable.hpp"

namespace keel::detail::shm {

/// Destroying it abandons the attempt.
class Connector : NonMovable {
 public:
  /// Called once. A connection comes only from `Reactor::poll` or `hasten`, and the handler may
  /// then destroy the connector. An error may come from `start` too.
  using Handler = std::function<void(Result<Connection>)>;

  Connector(Interface& iface, const SocketName& name, Handler handler);
  void start();
  /// Passes the file without waiting to be asked for it.
  void hasten();

 private:
  enum class State : std::uint8_t {
    connecting,
    offered,
    file_requested,  // the file has yet to be passed
    named,           // the peer has yet to open the file
  };
  /// Empty while the attempt goes on.
  using Outcome = std::optional<Result<Connection>>;

  template <class Step>
  void run(Step step);
  void on_timer();
  void on_socket(std::uint32_t events);

  [[nodiscard]] Outcome connect();
  [[nodiscard]] Outcome send_file();
  [[nodiscard]] Outcome read_notices();
  [[nodiscard]] Outcome take_connection(Segment segment);
  void hang_up() noexcept;
  void retry_later();

  Interface& iface_;
  SocketName name_;
  Handler handler_;
  State state_ = State::connecting;
  bool awaits_request_ = true;
  bool may_name_file_ = true;
  Descriptor socket_;
  pid_t pid_ = 0;
  Descriptor named_file_;
  Segment named_segment_;
  Watch watch_;
  Duration pause_ = std::chrono::milliseconds(1);
  Duration shortage_time_{};
  Timer retry_;
};

}  // namespace keel::detail::shm
