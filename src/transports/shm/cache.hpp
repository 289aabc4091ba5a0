// Hints that move a ring's cache lines between cores more cheaply. None changes what memory holds.
//
// A line that the consumer has read is in both cores' caches. On AMD cores that share no cache, the
// producer's next store to that line is several times slower than to an uncached one. There, large
// copies use non-temporal stores, and a busy consumer flushes the lines that it has read.
#pragma once

#include <cstddef>

#include "keel/buffers.hpp"

namespace keel::detail::shm {

/// Below this size, waiting for main memory costs more than `copy_large` saves.
inline constexpr std::size_t large_copy_bytes = 2048;

/// Copies at least `large_copy_bytes` into a ring. A later release store publishes them.
void copy_large(std::byte* to, ConstBytes from) noexcept;

/// Flushes the lines that hold `bytes` from the cache, on CPUs where that helps.
void release_lines(ConstBytes bytes) noexcept;

}  // namespace keel::detail::shm
