// How much of its ring a lane keeps in memory: a page when idle, a short lap when busy, and all of
// it for bulk data.
//
// Bulk data passes fastest through a ring that is larger than a core's private cache: a line then
// comes from the shared cache, and is not taken from the other core. But such a ring for each of
// many peers would cost too much memory, so only a few of a worker's rings get long laps at a time.
#include <chrono>
#include <utility>

#include "transports/shm/lane.hpp"

namespace keel::detail::shm {
namespace {

constexpr std::size_t most_long_rings = 8;
// Touching the pages takes a millisecond, which a lane with one large message is spared.
constexpr std::uint32_t bulky_laps_to_qualify = 4;
using Tick = std::chrono::duration<std::int64_t, std::ratio<2>>;

}  // namespace

void ShmLane::consider_long_lap(std::size_t size_bytes) {
  if (!producer_.wants_long_lap(size_bytes)) return;
  if (tail_ == Tail::absent) {
    if (producer_.bulky_laps() < bulky_laps_to_qualify || home_.long_rings == most_long_rings)
      return;
    ++home_.long_rings;
    segment_.outgoing.touch_tail();
  }
  tail_ = Tail::used;
  producer_.lengthen_lap();
}

void ShmLane::drop_tail() noexcept {
  if (std::exchange(tail_, Tail::absent) != Tail::absent) --home_.long_rings;
}

// All lanes tick together, so that they wake a sleeper once.
void ShmLane::keep_ticking() {
  if (tick_.running()) return;
  const TimePoint next = std::chrono::floor<Tick>(Reactor::now()) + Tick(1);
  tick_.start<&ShmLane::on_tick>(home_.reactor.timers(), next, *this);
}

void ShmLane::on_tick() {
  if (state_ != State::open) return;
  report_position();  // the peer's pages can go only once it knows that all have been read
  consumer_.report_next_record();

  if (tail_ == Tail::unused && producer_.give_back_tail()) drop_tail();
  if (tail_ == Tail::used) tail_ = Tail::unused;
  const bool has_sent =
      std::exchange(ticked_position_, producer_.position()) != producer_.position();
  if (has_sent || tail_ != Tail::absent || !producer_.give_back_all()) keep_ticking();
}

}  // namespace keel::detail::shm
