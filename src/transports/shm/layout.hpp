// What lies where in the memory that the two sides of a lane share.
//
// There are two rings of one size, the dialer's first. Each starts with a control block, and the
// rest holds records. A position counts bytes from a ring's start over all laps, control block too.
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
/// Most laps end here. The rest of a ring, its tail, is for bulk data.
inline constexpr std::size_t short_lap_bytes = min_ring_bytes;
inline constexpr std::size_t max_ring_bytes = std::size_t{64} << 20;

enum class Side { dialer, acceptor };

using SharedWord = std::atomic<std::uint64_t>;
static_assert(SharedWord::is_always_lock_free);

/// How closely a consumer looks at its ring, and so what the producer owes it after publishing.
enum class Attention : std::uint64_t {
  watchful = 0,  // it may fall asleep at any moment: a fence, and a second look at this word
  polling = 1,   // nothing: it makes the producer's core run a fence before it sleeps
  asleep = 2,    // the doorbell
};

/// The bits of `Control::abilities`.
inline constexpr std::uint64_t obeys_barriers = 1;
inline constexpr std::uint64_t forbids_reads = 2;

/// Either side can write any of it at any time, so no value is trusted or read twice.
struct Control {
  // From the ring's producer, which rarely writes them. A cross-memory read ends with the first
  // two.
  alignas(separation_bytes) SharedWord cookie;
  SharedWord closed;
  SharedWord address;  // of this block in the producer's process; zero until it has joined
  SharedWord abilities;
  SharedWord is_far;  // whether it finds the consumer to have no cache in common with it
  SharedWord stores;  // whether it may store into the consumer's mapped regions

  alignas(separation_bytes) std::atomic<Attention> attention;

  alignas(separation_bytes) SharedWord consumed;  // the position before which all may be reused
  SharedWord wants_room;                          // the producer sleeps until `consumed` moves
  SharedWord is_crowded;                          // the consumer holds as many tails as it will

  alignas(separation_bytes) SharedWord mailbox;  // starts two lines; only the dialer's ring uses it

  alignas(separation_bytes) SharedWord step;  // the producer's `StoreGate::step`
};

inline constexpr std::size_t control_bytes = sizeof(Control);
static_assert(control_bytes == 640 && std::is_standard_layout_v<Control>);

enum class RecordKind : std::uint8_t {
  frame = 1,
  stream = 2,  // a `StreamId`, and from the next line on some of its bytes
  wrap = 3,    // ends each lap
  // Frames in the mailbox, which have a position where records have their lap.
  dialers_mail = 4,
  acceptors_mail = 5,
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

/// The room that a record takes.
[[nodiscard]] constexpr std::size_t record_bytes(std::size_t size_bytes) noexcept {
  return (header_bytes + size_bytes + line_bytes - 1) & ~(line_bytes - 1);
}

/// A core that reads a record fetches lines beyond its end, which the producer would have to take
/// back for the next one. Where each frame is waited for, some space between them saves that time.
inline constexpr std::size_t space_bytes = 1024;

/// The size of a record's content, and of any space after it.
[[nodiscard]] constexpr std::size_t spaced_bytes(RecordKind kind, std::size_t size_bytes) noexcept {
  return size_bytes + (kind == RecordKind::spaced_frame ? space_bytes : 0);
}

/// How often a consumer publishes its position, in a short lap and in the tail.
inline constexpr std::size_t report_bytes = short_lap_bytes / 8;
inline constexpr std::size_t tail_report_bytes = short_lap_bytes;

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
  /// Makes the tail inaccessible until `open_tail`, so that `mlockall` does not fill it.
  void close_tail() const noexcept;
  [[nodiscard]] bool open_tail() const noexcept;
  /// Maps the tail's pages in one call, in place of hundreds of page faults.
  void touch_tail() const noexcept;
  /// Where the lap that holds `position` ends.
  [[nodiscard]] std::uint64_t lap_end(std::uint64_t position) const noexcept {
    return (position | (size_bytes - 1)) + 1;
  }
};

}  // namespace keel::detail::shm
