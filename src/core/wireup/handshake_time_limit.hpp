// The time limit of a server's handshakes, which adapts to slow clients.
#pragma once

#include <algorithm>
#include <chrono>

#include "base/timers.hpp"

namespace keel::detail {

/// How long a connection may stay unproven. One that runs out of time may be a client whose program
/// computes between its dial and its HELLO. It will dial again, so those that come later get
/// longer. The growth has no cap, since a client that is slower than a cap would never get in. Each
/// step takes as long as the limit before it, and `PendingPool` bounds how many wait.
class HandshakeTimeLimit {
 public:
  explicit HandshakeTimeLimit(Duration least) noexcept : least_(least) {}

  [[nodiscard]] Duration at(TimePoint now) const noexcept {
    return now < raised_until_ ? raised_ : least_;
  }
  void note_expiry(Duration limit, TimePoint now) noexcept {
    raised_ = std::max(at(now), growth * std::min(limit, Duration::max() / (2 * growth)));
    raised_until_ = after(now, raised_ + raised_for);
  }

 private:
  static constexpr int growth = 8;
  static constexpr std::chrono::hours raised_for{1};

  Duration least_;
  Duration raised_{};
  TimePoint raised_until_ = TimePoint::min();
};

}  // namespace keel::detail
