// How a producer finds room in its ring.
#include "transports/shm/producer.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/mapping.hpp"

namespace keel::detail::shm {

Producer::Room Producer::make_room(std::size_t size_bytes) noexcept {
  const std::size_t needed_bytes = record_bytes(size_bytes) + line_bytes;
  const bool wraps = would_wrap(size_bytes);
  const std::uint64_t start = wraps ? ring_.lap_end(position_) + control_bytes : position_;
  const auto is_free = [&] { return start + needed_bytes <= consumed_ + ring_.size_bytes; };

  if (!is_free()) {
    const std::uint64_t read = load_consumed();
    if (read < consumed_ || read > position_ || read % line_bytes != 0) return Room::damaged;
    consumed_ = read;
    if (!is_free()) return Room::lacking;
  }
  if (wraps) wrap();
  limit_ = std::min(consumed_ + ring_.size_bytes, wrap_at_) - line_bytes;
  return Room::enough;
}

std::uint64_t Producer::load_consumed() noexcept {
  using std::chrono::steady_clock;
  const TimePoint before = steady_clock::now();
  // Pairs with the store in `Consumer::report`; seq_cst for the sake of `Doorbell::ask_for_room`.
  const std::uint64_t consumed = ring_.control().consumed.load(std::memory_order_seq_cst);
  if (std::exchange(last_loaded_, consumed) == consumed) return consumed;
  const TimePoint loaded = steady_clock::now();
  const Duration clock_cost = steady_clock::now() - loaded;
  const bool was_far = is_far();
  distance_.record(loaded - before - clock_cost);
  if (is_far() != was_far) ring_.control().is_far.store(is_far(), std::memory_order_relaxed);
  return consumed;
}

void Producer::wrap() noexcept {
  const std::uint64_t lap_end = ring_.lap_end(position_);
  // The lines that are skipped keep what some earlier lap left in them.
  if (ring_.offset(position_) + line_bytes < short_lap_bytes) {
    stale_until_ = lap_end + short_lap_bytes;
  }
  store_header(RecordKind::wrap, 0);
  position_ = lap_end + control_bytes;
  wrap_at_ = lap_end + short_lap_bytes;
  bulky_laps_ = is_lap_bulky() ? bulky_laps_ + 1 : 0;
  bulk_bytes_ = 0;
  ++lap_;
}

bool Producer::wants_long_lap(std::size_t size_bytes) const noexcept {
  return wrap_at_ != ring_.lap_end(position_) && would_wrap(size_bytes) && is_lap_bulky() &&
         ring_.control().is_at_limit.load(std::memory_order_relaxed) == 0;
}

void Producer::lengthen_lap() noexcept {
  wrap_at_ = ring_.lap_end(position_);
  stale_until_ = std::max(stale_until_, wrap_at_);  // the extension was last written some laps ago
}

// This does not update `consumed_`, or a lane that waits for room would miss the consumer's move. A
// false position harms only the peer that wrote it.
std::uint64_t Producer::peek_consumed() const noexcept {
  // Pairs with the store in `Consumer::report`.
  return std::min(ring_.control().consumed.load(std::memory_order_acquire), position_);
}

// Frees the whole pages between two offsets. They then read as zeros, which is no record.
void Producer::free_pages(std::size_t from, std::size_t to) const noexcept {
  const auto page_bytes = static_cast<std::size_t>(getpagesize());
  from = (from + page_bytes - 1) / page_bytes * page_bytes;
  to = to / page_bytes * page_bytes;
  if (from < to)
    free_shared_pages({ring_.start + from, to - from}, {ring_.start, ring_.size_bytes});
}

bool Producer::release_all() noexcept {
  if (std::max<std::uint64_t>(peek_consumed(), control_bytes) != position_) return false;
  if (position_ != control_bytes) free_pages(control_bytes, ring_.size_bytes);
  forget_room();
  return true;
}

bool Producer::release_extension() noexcept {
  const std::uint64_t consumed = peek_consumed();
  if (ring_.lap_end(consumed) != ring_.lap_end(position_)) return false;
  free_pages(short_lap_bytes, ring_.offset(consumed));
  free_pages(std::max(short_lap_bytes, ring_.offset(position_)), ring_.size_bytes);
  wrap_at_ = position_ - ring_.offset(position_) + short_lap_bytes;
  bulk_bytes_ = 0;

  bulky_laps_ = 0;
  forget_room();
  return true;
}

}  // namespace keel::detail::shm
