// Tells whether the two sides of a lane run on cores that share a cache.
//
// Processes move, and a virtual machine is not told where its cores are. So this times the loads
// that fetch a word which the peer has just written.
#pragma once

#include <chrono>
#include <cstdint>

#include "keel/operations.hpp"

namespace keel::detail::shm {

class CacheDistance {
 public:
  [[nodiscard]] bool is_far() const noexcept { return is_far_; }

  /// `latency` is the time that one cache line took to come from the peer.
  void record(Duration latency) noexcept {
    mismatches_ = (latency > most_near_latency) == is_far_ ? 0 : mismatches_ + 1;
    if (mismatches_ < mismatches_to_change) return;
    is_far_ = !is_far_;
    mismatches_ = 0;
  }

 private:
  // A line takes 20 to 40 ns through a shared cache, and 100 ns or more without one.
  static constexpr std::chrono::nanoseconds most_near_latency{75};
  static constexpr std::uint32_t mismatches_to_change = 3;

  bool is_far_ = false;
  std::uint32_t mismatches_ = mismatches_to_change - 1;  // the first sample decides
};

}  // namespace keel::detail::shm
