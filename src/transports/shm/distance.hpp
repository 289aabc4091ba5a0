// Tells whether the two sides of a lane run on cores that share a cache.
//
// Processes move, and a virtual machine is not told where its cores are. So this times the loads
// that fetch a word which the peer has just written.
#pragma once

#include <chrono>
#include <cstdint>

#include "keel/operations.hpp"

namespace keel::detail::shm {

class Distance {
 public:
  [[nodiscard]] bool is_far() const noexcept { return is_far_; }

  /// `trip` is the time that one line took to come from the peer.
  void record(Duration trip) noexcept {
    doubts_ = (trip > longest_near_trip) == is_far_ ? 0 : doubts_ + 1;
    if (doubts_ < doubts_to_change) return;
    is_far_ = !is_far_;
    doubts_ = 0;
  }

 private:
  // A trip takes 20 to 40 ns through a shared cache, and 100 ns or more without one.
  static constexpr std::chrono::nanoseconds longest_near_trip{75};
  static constexpr std::uint32_t doubts_to_change = 3;

  bool is_far_ = false;
  std::uint32_t doubts_ = doubts_to_change - 1;  // the first trip decides
};

}  // namespace keel::detail::shm
