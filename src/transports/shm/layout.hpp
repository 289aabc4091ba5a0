// The layout of the memory that the two sides of a lane share.
//
// There are two rings of one size, the connector's first. Each is a control block and then records.
// A *lap* is one pass through a ring. A *position* counts bytes over all laps, control blocks too.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "transports/lane.hpp"

namespace keel::detail::shm {

inline constexpr std::uint32_t layout_version = 2;

inline constexpr std::size_t line_bytes = 64;
/// Processors fetch lines in pairs, so words that different cores write are kept this far apart.
inline constexpr std::size_t separation_bytes = 2 * line_bytes;
inline constexpr std::size_t min_ring_bytes = std::size_t{256} << 10;
/// Most laps end at this offset. The rest of a ring, its *extension*, is only for bulk data.
inline constexpr std::size_t short_lap_bytes = min_ring_bytes;
inline constexpr std::size_t max_ring_bytes = std::size_t{64} << 20;

enum class Side { connector, acceptor };

using SharedWord = std::atomic<std::uint64_t>;
static_assert(SharedWord::is_always_lock_free);

/// Whether a consumer may be asleep, which decides what the producer does after it publishes.
enum class ConsumerState : std::uint64_t {
  may_sleep = 0,  // the producer runs a fence, and reads this word again
  polling = 1,    // the producer does nothing: the consumer calls membarrier before it sleeps
  asleep = 2,     // the producer rings the doorbell
};

/// The bits of `Control::capabilities`.
inline constexpr std::uint64_t uses_membarrier = 1;
inline constexpr std::uint64_t forbids_cma = 2;

/// What `Control::early` holds once the connector has revoked the rest.
inline constexpr std::uint64_t early_revoked = UINT64_MAX;

/// Either side can write any of it at any time, so no value is trusted or read twice.
struct Control {
  // The ring's producer writes these, rarely. Each CMA read ends by fetching the first two.
  alignas(separation_bytes) SharedWord cookie;
  SharedWord closed;
  SharedWord address;  // of this block in the producer's process; zero until it has joined
  SharedWord capabilities;
  SharedWord is_far;  // the producer has measured that the two cores share no cache
  SharedWord stores;  // the producer may store into the consumer's mapped regions
  SharedWord early;   // in the connector's ring: how many early messages the acceptor has claimed

  alignas(separation_bytes) std::atomic<ConsumerState> state;

  alignas(separation_bytes) SharedWord consumed;  // the producer may reuse all before it
  SharedWord wants_room;                          // the producer sleeps until `consumed` moves
  SharedWord is_at_limit;                         // the consumer allows no further long laps

  alignas(separation_bytes) SharedWord fastbox;  // two lines, in the connector's ring only

  alignas(separation_bytes) SharedWord step;  // the producer's `StoreGate::step`
};

inline constexpr std::size_t control_bytes = sizeof(Control);
static_assert(control_bytes == 640 && std::is_standard_layout_v<Control>);

enum class RecordKind : std::uint8_t {
  frame = 1,
  stream = 2,  // a `StreamId`, and from the next line on some of its bytes
  wrap = 3,    // ends each lap
  // Frames in the fastbox. Their `Header::lap` holds the sender's ring position instead.
  connector_fastbox = 4,
  acceptor_fastbox = 5,
  spaced_frame = 6,  // a frame, and then `space_bytes` that are not used
};

/// The first word of a record, which starts a line. Storing it publishes the record.
struct Header {
  static constexpr std::uint32_t most_size_bytes = 0xffffff;

  std::uint32_t lap;  // from 1
  RecordKind kind;
  std::uint32_t size_bytes;  // of what follows this word

  [[nodiscard]] constexpr std::uint64_t pack() const noexcept {
    return std::uint64_t{lap} << 32 | static_cast<std::uint64_t>(kind) << 24 | size_bytes;
  }
  [[nodiscard]] static constexpr Header unpack(std::uint64_t word) noexcept {
    return {static_cast<std::uint32_t>(word >> 32), static_cast<RecordKind>(word >> 24 & 0xff),
            static_cast<std::uint32_t>(word & most_size_bytes)};
  }
};

inline constexpr std::size_t header_bytes = sizeof(std::uint64_t);
inline constexpr std::size_t stream_prefix_bytes = line_bytes - header_bytes;

/// The bytes that a record takes in the ring.
[[nodiscard]] constexpr std::size_t record_bytes(std::size_t size_bytes) noexcept {
  return (header_bytes + size_bytes + line_bytes - 1) & ~(line_bytes - 1);
}

/// A core that reads a record prefetches the lines after it, which slows the producer's next write.
/// In ping-pong traffic, this much padding after a frame avoids that delay.
inline constexpr std::size_t space_bytes = 1024;

/// The size of a record's content, and of any space after it.
[[nodiscard]] constexpr std::size_t spaced_bytes(RecordKind kind, std::size_t size_bytes) noexcept {
  return size_bytes + (kind == RecordKind::spaced_frame ? space_bytes : 0);
}

/// How often a consumer publishes its position, in a short lap and in the extension.
inline constexpr std::size_t report_bytes = short_lap_bytes / 8;
inline constexpr std::size_t long_report_bytes = short_lap_bytes;

// Once the consumer has caught up, the largest frame fits: behind what the consumer has yet to
// report, the padding that ends a lap, and the control block.
static_assert(report_bytes + 2 * (record_bytes(max_frame_bytes + space_bytes) + line_bytes) +
                  control_bytes <=
              short_lap_bytes);

/// One ring, as mapped in this process.
struct Ring {
  std::byte* start = nullptr;
  std::size_t size_bytes = 0;  // a power of two

  [[nodiscard]] Control& control() const noexcept { return *reinterpret_cast<Control*>(start); }
  [[nodiscard]] std::byte* at(std::uint64_t position) const noexcept {
    return start + offset(position);
  }
  [[nodiscard]] std::size_t offset(std::uint64_t position) const noexcept {
    return position & (size_bytes - 1);
  }
  [[nodiscard]] SharedWord& header(std::uint64_t position) const noexcept {
    return *reinterpret_cast<SharedWord*>(at(position));
  }
  /// Makes the extension inaccessible until `open_extension`, so that `mlockall` does not fill it.
  void close_extension() const noexcept;
  [[nodiscard]] bool open_extension() const noexcept;
  /// Maps the extension's pages in one call, in place of hundreds of page faults.
  void populate_extension() const noexcept;
  /// Where the lap that holds `position` ends.
  [[nodiscard]] std::uint64_t lap_end(std::uint64_t position) const noexcept {
    return (position | (size_bytes - 1)) + 1;
  }
};

}  // namespace keel::detail::shm
