// Two cache lines that the two sides of a lane take turns to write, for short frames.
//
// Reading a line that another core has written brings it over for good, so an answer that goes into
// the same line needs no further trip to gain it. Through the rings, each frame takes two trips.
// The side that has read the last frame has the turn. A frame names its sender's position in the
// ring, and so keeps its place among the records there.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "transports/shm/layout.hpp"

namespace keel::detail::shm {

class Mailbox {
 public:
  static constexpr std::size_t most_bytes = separation_bytes - header_bytes;
  using Content = std::array<std::byte, most_bytes>;

  Mailbox() noexcept = default;
  /// The dialer has the first turn.
  Mailbox(SharedWord& line, Side side) noexcept
      : line_(&line),
        has_turn_(side == Side::dialer),
        own_kind_(has_turn_ ? RecordKind::dialers_mail : RecordKind::acceptors_mail),
        peer_kind_(has_turn_ ? RecordKind::acceptors_mail : RecordKind::dialers_mail) {}

  [[nodiscard]] bool has_turn() const noexcept { return has_turn_; }
  /// With the turn, where a frame goes.
  [[nodiscard]] std::byte* content() const noexcept {
    return reinterpret_cast<std::byte*>(line_ + 1);
  }
  /// Passes the frame and the turn on. It comes before the record at `position`.
  void publish(std::uint64_t position, std::size_t size_bytes) noexcept {
    const Header header{place_of(position), own_kind_, static_cast<std::uint32_t>(size_bytes)};
    line_->store(header.pack(), std::memory_order_release);  // pairs with the load in `peek`
    has_turn_ = false;
  }

  /// The header of a frame that comes before the record at `position`, or zero. Look at the ring
  /// first: whoever has seen that record then sees such a frame too.
  [[nodiscard]] std::uint64_t peek(std::uint64_t position) const noexcept {
    if (has_turn_) return 0;
    __builtin_prefetch(content() + line_bytes);  // both lines then travel at once
    const std::uint64_t word = line_->load(std::memory_order_acquire);
    const std::uint64_t sizeless = Header{place_of(position), peer_kind_, 0}.pack();
    return (word ^ sizeless) <= Header::most_size_bytes ? word : 0;
  }
  [[nodiscard]] bool is_mail(Header header, std::uint64_t position) const noexcept {
    return header.kind == peer_kind_ && header.lap == place_of(position) &&
           header.size_bytes - 1 < most_bytes && !has_turn_;
  }
  /// Copies the frame out, since the answer may be written while it is still being read.
  void take(Header header, Content& into) noexcept {
    constexpr std::size_t first_bytes = line_bytes - header_bytes;
    std::memcpy(into.data(), content(), first_bytes);
    if (header.size_bytes > first_bytes)
      std::memcpy(&into[first_bytes], content() + first_bytes, line_bytes);
    has_turn_ = true;
  }

 private:
  static std::uint32_t place_of(std::uint64_t position) noexcept {
    return static_cast<std::uint32_t>(position / line_bytes);
  }

  SharedWord* line_ = nullptr;
  bool has_turn_ = false;

  RecordKind own_kind_{};
  RecordKind peer_kind_{};
};

}  // namespace keel::detail::shm
