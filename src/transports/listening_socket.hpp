// Accepts connections from a listening socket, also when the process is out of descriptors.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "base/descriptor.hpp"
#include "base/pinned.hpp"
#include "base/timers.hpp"
#include "transports/reactor.hpp"

namespace keel::detail {

class ListeningSocket : Pinned {
 public:
  /// Gets each connection, non-blocking. It may call `close`, but not destroy this object.
  using Handler = std::function<void(Descriptor)>;

  /// `refusal` is written to a client for which there is no descriptor, so that it can say why. Its
  /// memory must outlive this object.
  ListeningSocket(Reactor& reactor, ConstBytes refusal, Handler handler);

  /// Takes a non-blocking socket that is listening already.
  [[nodiscard]] std::optional<Error> start(Descriptor socket);
  void close() noexcept;

 private:
  void on_ready(std::uint32_t events);
  [[nodiscard]] Descriptor accept_one() const;
  void refuse_one(int code);
  void resume();

  Reactor& reactor_;
  ConstBytes refusal_;
  Handler handler_;
  Descriptor socket_;
  Descriptor spare_;  // given up for a moment, to accept a client that must be refused
  Watch watch_;
  Timer pause_;
  TimePoint next_warning_;
};

}  // namespace keel::detail
