// The deadline of a GASPI call, from its timeout.
#pragma once

#include <algorithm>
#include <chrono>

#include "GASPI_types.h"
#include "keel/operations.hpp"

namespace keel::gaspi {

using Clock = std::chrono::steady_clock;

/// It reads the clock only for a timeout that is neither `GASPI_TEST` nor `GASPI_BLOCK`.
class Deadline {
 public:
  explicit Deadline(gaspi_timeout_t timeout_ms) : timeout_ms_(timeout_ms) {
    if (timeout_ms_ != GASPI_TEST && !is_endless()) start_ = Clock::now();
  }

  [[nodiscard]] Duration left() const {
    if (is_endless()) return forever;
    if (timeout_ms_ == GASPI_TEST) return Duration::zero();
    const Duration rest = std::chrono::milliseconds(timeout_ms_) - (Clock::now() - start_);
    return std::max(rest, Duration::zero());
  }
  /// For waits that cannot take `forever`.
  [[nodiscard]] Duration left(Duration at_most) const { return std::min(left(), at_most); }
  [[nodiscard]] gaspi_timeout_t left_ms() const {
    return is_endless() ? GASPI_BLOCK
                        : std::chrono::ceil<std::chrono::milliseconds>(left()).count();
  }
  [[nodiscard]] bool has_expired() const { return left() == Duration::zero(); }

 private:
  // 2^40 ms is 35 years, and much more would overflow the clock.
  [[nodiscard]] bool is_endless() const { return timeout_ms_ >= gaspi_timeout_t{1} << 40; }

  gaspi_timeout_t timeout_ms_;
  TimePoint start_;
};

}  // namespace keel::gaspi
