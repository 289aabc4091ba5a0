// Chooses whether a stream goes into the ring through the cache, or past it.
//
// Between cores that share a cache, going through it is twice as fast. Between cores that do not,
// it can be several times slower, since each line must first be taken from the consumer. Processes
// move, so the copies are timed.
#pragma once

#include <cstddef>
#include <cstdint>

#include "transports/reactor.hpp"

namespace keel::detail::shm {

class CopyChoice {
 public:
  /// Calls `copy(through_cache)`, which copies `size_bytes`.
  template <class Copy>
  void copy(std::size_t size_bytes, Copy copy) noexcept {
    if (bypasses_left_ > 0) {
      --bypasses_left_;
      return copy(false);
    }
    if (size_bytes < least_timed_bytes) return copy(true);
    const TimePoint start = Reactor::now();
    copy(true);
    const auto time_ns = static_cast<std::size_t>((Reactor::now() - start).count());
    if (time_ns * good_bytes_per_ns <= size_bytes) {
      doubt_ = 0;
    } else {
      doubt_ += time_ns * bad_bytes_per_ns > size_bytes ? doubt_of_a_bad_copy : 1;
    }
    if (doubt_ < most_doubt) return;
    bypasses_left_ = copies_between_trials;
    doubt_ = most_doubt - doubt_of_a_bad_copy;
  }

 private:
  static constexpr std::size_t least_timed_bytes = 8192;
  static constexpr std::size_t good_bytes_per_ns = 10;  // what a stream reaches past the cache
  static constexpr std::size_t bad_bytes_per_ns = 3;
  // An interrupt makes one copy bad, and a lap of the ring after a bypass is only fair.
  static constexpr std::uint32_t doubt_of_a_bad_copy = 12;
  static constexpr std::uint32_t most_doubt = 3 * doubt_of_a_bad_copy;
  static constexpr std::uint32_t copies_between_trials = 255;

  std::uint32_t bypasses_left_ = 0;
  std::uint32_t doubt_ = 0;
};

}  // namespace keel::detail::shm
