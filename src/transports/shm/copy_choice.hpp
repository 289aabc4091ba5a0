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
    const bool is_slow = time_ns * least_bytes_per_ns > size_bytes;
    slow_copies_ = is_slow ? slow_copies_ + 1 : 0;
    // An interrupt makes one copy slow, but not three in a row.
    if (slow_copies_ >= 3) bypasses_left_ = copies_between_trials;
  }

 private:
  static constexpr std::size_t least_timed_bytes = 8192;
  static constexpr std::size_t least_bytes_per_ns =
      12;  // what a whole stream reaches past the cache
  static constexpr std::uint32_t copies_between_trials = 255;

  std::uint32_t bypasses_left_ = 0;
  std::uint64_t slow_copies_ = 0;
};

}  // namespace keel::detail::shm
