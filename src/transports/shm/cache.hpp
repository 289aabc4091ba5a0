// Hints that move a ring's cache lines between cores more cheaply. None changes what memory holds.
//
// A line that the consumer has read is in both cores' caches, and where AMD's cores have no
// cache in common, the producer's next store to it is several times slower than one to a line that
// nobody holds. So large copies go past the cache there, and a busy consumer drops the lines that
// it has read.
#pragma once

#include <cstddef>

#include "keel/buffers.hpp"

namespace keel::detail::shm {

/// Below this size, waiting for main memory costs more than `copy_large` saves.
inline constexpr std::size_t large_copy_bytes = 2048;

/// Copies at least `large_copy_bytes` into a ring. A later release store publishes them.
void copy_large(std::byte* to, ConstBytes from) noexcept;

/// Says that this core is done with the lines that hold `bytes`.
void release_lines(ConstBytes bytes) noexcept;

}  // namespace keel::detail::shm
