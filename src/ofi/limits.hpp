// The sizes that the provider promises to its clients.
#pragma once

#include <cstddef>
#include <cstdint>

namespace keel::ofi {

/// The most bytes of an inject and of an atomic operation. Twice as much, for a compare operation,
/// fits the header of an active message.
inline constexpr std::size_t small_bytes = 1984;
/// GPI-2 compares only its data with the inject size, and then adds a notification to the write.
inline constexpr std::size_t max_inject_write_bytes = small_bytes + 8;
inline constexpr std::size_t max_message_bytes = PTRDIFF_MAX;
inline constexpr std::size_t max_pieces = 8;
/// The most remote pieces of one read, write or atomic operation.
inline constexpr std::size_t max_extents = 4;
/// With this many transmissions outstanding, an endpoint returns `-FI_EAGAIN` for the next.
inline constexpr std::size_t queue_size = 65536;
/// A peer stays within `queue_size`, but may post again before its replies' sends complete here.
inline constexpr std::size_t max_unsent_replies = 2 * queue_size;
/// An endpoint that knows this many keys of its peers' regions forgets them all, and learns anew.
inline constexpr std::size_t max_cached_keys = 16384;

/// Keel has one space of tags, and this bit sets untagged messages apart in it.
inline constexpr std::uint64_t untagged_bit = std::uint64_t{1} << 63;

/// `FI_MR_BASIC` and `FI_MR_SCALABLE`, whose names draw warnings from libfabric 2's headers.
inline constexpr int basic_regions = 1;
inline constexpr int scalable_regions = 2;

}  // namespace keel::ofi
