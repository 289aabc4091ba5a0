// How a producer finds room in its ring.
#include "transports/shm/producer.hpp"

#include <algorithm>

namespace keel::detail::shm {

Producer::Room Producer::make_room(std::size_t size_bytes) noexcept {
  const std::size_t needed_bytes = record_bytes(size_bytes) + line_bytes;
  const std::uint64_t lap_end = ring_.lap_end(position_);
  const bool wraps = position_ + needed_bytes > lap_end;
  const std::uint64_t start = wraps ? lap_end + control_bytes : position_;
  const auto is_free = [&] { return start + needed_bytes <= consumed_ + ring_.size_bytes; };

  if (!is_free()) {
    // Pairs with the store in `Consumer::report`.
    const std::uint64_t consumed = ring_.control().consumed.load(std::memory_order_acquire);
    if (consumed < consumed_ || consumed > position_ || consumed % line_bytes != 0) {
      return Room::damaged;
    }
    consumed_ = consumed;
    if (!is_free()) return Room::lacking;
  }
  if (wraps) {
    // The lines that are skipped keep what some earlier lap left in them.
    if (lap_end - position_ > line_bytes) stale_until_ = lap_end + ring_.size_bytes;
    store_header(RecordKind::wrap, 0);
    position_ = start;
    ++lap_;
  }
  limit_ = std::min(consumed_ + ring_.size_bytes, ring_.lap_end(position_)) - line_bytes;
  return Room::enough;
}

}  // namespace keel::detail::shm
