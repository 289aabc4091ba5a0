// Makes the connection of an outgoing lane, and writes its preface.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "transports/reactor.hpp"
#include "transports/tcp/address.hpp"
#include "transports/tcp/flusher.hpp"
#include "transports/tcp/wire.hpp"

namespace keel::detail::tcp {

/// It waits for as long as the peer's port is open, even if the accept queue there is full: see
/// beacon.hpp. A connection counts as made once the peer has acknowledged its *opening*,
/// the preface and the first frame. The flusher writes those if `progress` is not called, so that
/// the acceptor does not drop the connection for silence.
// NOLINTNEXTLINE(*-virtual-class-destructor): it is final
class Connector final : NonMovable, Flushable {
 public:
  /// Called once, from `Reactor::poll`, with the socket or an error. It may destroy the connector.
  using Handler = std::function<void(Descriptor, const Error&)>;

  Connector(Reactor& reactor, Flusher& flusher, const Address& peer, const Source& source,
            Handler handler);
  ~Connector();

  [[nodiscard]] std::optional<Error> start();
  /// Takes one small frame, to follow the preface. False if it has one already, or it is too large.
  [[nodiscard]] bool take_first_frame(ConstBytes head, Pieces payload, std::size_t frame_bytes);
  /// In the handler: whether nothing listens at the peer's address.
  [[nodiscard]] bool was_refused() const noexcept { return error_code_ == ECONNREFUSED; }

 private:
  enum class Stage : std::uint8_t { dialing, checking_beacon, awaiting_ack };
  enum class SocketStatus : std::uint8_t { connecting, syn_timed_out, unacknowledged, done };

  void write_held() override;
  void write_opening();
  [[nodiscard]] bool has_finished_writing() const {
    return written_bytes_ == opening_bytes_ || error_code_ != 0;
  }
  void write_soon();
  [[nodiscard]] SocketStatus try_write_opening();
  void withdraw_from_flusher();

  bool advance();
  void on_ready(std::uint32_t events);
  void on_timeout();
  [[nodiscard]] Duration dialing_time() const;
  void start_beacon_check();
  void on_beacon_ready(std::uint32_t events);
  void end_beacon_check();
  void await_ack();
  void dial_again();
  void finish(const Error& error);

  Reactor& reactor_;
  Flusher& flusher_;
  Address peer_;
  Source source_;
  Handler handler_;
  Stage stage_ = Stage::dialing;
  Timer timeout_;
  std::uint16_t source_port_ = 0;
  TimePoint connected_at_;
  int unacknowledged_dials_ = 0;  // since the beacon last answered

  // Under the flusher's mutex while it lists this object.
  Descriptor socket_;
  std::array<std::byte, 256> opening_{};  // the preface, and perhaps the first frame
  std::size_t opening_bytes_ = sizeof(Preface);
  std::size_t written_bytes_ = 0;
  int error_code_ = 0;
  TimePoint dialed_at_;
  TimePoint next_write_;

  Watch watch_;
  Descriptor beacon_socket_;
  Watch beacon_watch_;
  std::optional<Error> beacon_error_;
};

}  // namespace keel::detail::tcp
