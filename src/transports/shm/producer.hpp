// The writing end of a ring.
#pragma once

#include <cstddef>
#include <cstdint>

#include "transports/shm/layout.hpp"

namespace keel::detail::shm {

/// The line after the last record is always free and in the same lap, so that its header word can
/// be cleared, or made a wrap record.
class Producer {
 public:
  enum class Room { enough, lacking, damaged };

  Producer() noexcept = default;
  explicit Producer(Ring ring) noexcept : ring_(ring) {}

  /// Whether a record is known to fit. If not, `make_room` decides.
  [[nodiscard]] bool fits(std::size_t size_bytes) const noexcept {
    return position_ + record_bytes(size_bytes) <= limit_;
  }
  /// Looks at the consumer's position and starts a new lap, as far as either is needed.
  [[nodiscard]] Room make_room(std::size_t size_bytes) noexcept;
  /// Makes `fits` false until the next `make_room`.
  void forget_room() noexcept { limit_ = 0; }
  /// Whether `make_room` would find another position than it last did.
  [[nodiscard]] bool consumer_has_moved() const noexcept {
    // Pairs with the store in `Consumer::report`, for the sake of `Doorbell::ask_for_room`.
    return ring_.control().consumed.load(std::memory_order_seq_cst) != consumed_;
  }

  /// Where the content of a record that fits goes.
  [[nodiscard]] std::byte* content() const noexcept { return ring_.at(position_) + header_bytes; }

  void publish(RecordKind kind, std::size_t size_bytes) noexcept {
    const std::uint64_t next = position_ + record_bytes(size_bytes);
    // The consumer looks at the next line at once, and must not take old payload for a header.
    if (next < stale_until_) ring_.header(next).store(0, std::memory_order_relaxed);
    if (record_bytes(size_bytes) > line_bytes) stale_until_ = next + ring_.size_bytes;
    store_header(kind, size_bytes);
    position_ = next;
  }

 private:
  void store_header(RecordKind kind, std::size_t size_bytes) noexcept {
    const Header header{lap_, kind, static_cast<std::uint32_t>(size_bytes)};
    // Pairs with the load in `Consumer::peek`.
    ring_.header(position_).store(header.pack(), std::memory_order_release);
  }

  Ring ring_;
  std::uint64_t position_ = control_bytes;
  std::uint64_t limit_ = 0;        // a record that ends here or before fits
  std::uint64_t stale_until_ = 0;  // lines from here on start with zero or the last lap's header
  std::uint64_t consumed_ = 0;
  std::uint32_t lap_ = 1;
};

}  // namespace keel::detail::shm
