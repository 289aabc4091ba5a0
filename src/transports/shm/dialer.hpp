// The dialing side of setting up a lane: connect, check the peer, and hand it the memory.
#pragma once

#include <chrono>
#include <functional>

#include "base/pinned.hpp"
#include "base/timers.hpp"
#include "transports/shm/connection.hpp"
#include "transports/shm/handover.hpp"

namespace keel::detail::shm {

/// Destroying it abandons the attempt.
class Dialer : Pinned {
 public:
  /// Called once, mostly from `start`. It must not destroy the dialer.
  using Handler = std::function<void(Result<Connection>)>;

  Dialer(Home& home, const SocketName& name, Handler handler);
  void start();

 private:
  [[nodiscard]] Result<Connection> hand_over(Descriptor socket) const;

  Home& home_;
  SocketName name_;
  Handler handler_;
  Duration pause_ = std::chrono::milliseconds(1);
  Timer retry_;
};

}  // namespace keel::detail::shm
