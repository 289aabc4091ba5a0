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

constexpr std::size_t most_tails = 8;  // each way
// Touching the pages takes a millisecond, which a lane with one large message is spared.
constexpr std::uint32_t bulky_laps_to_qualify = 4;
using Tick = std::chrono::duration<std::int64_t, std::ratio<2>>;

}  // namespace

void ShmLane::consider_long_lap(std::size_t size_bytes) {
  if (!producer_.wants_long_lap(size_bytes)) return;
  if (outgoing_tail_ == Tail::absent) {
    if (producer_.bulky_laps() < bulky_laps_to_qualify || home_.outgoing_tails == most_tails)
      return;
    if (!segment_.outgoing.open_tail()) return;
    ++home_.outgoing_tails;
    segment_.outgoing.touch_tail();
  }
  outgoing_tail_ = Tail::used;
  producer_.lengthen_lap();
}

void ShmLane::on_report_due() {
  if (consumer_.is_in_tail() && std::exchange(incoming_tail_, Tail::used) == Tail::absent) {
    ++home_.incoming_tails;
    segment_.incoming.touch_tail();
  }
  report_position();
  keep_ticking();
}

void ShmLane::report_position() {
  consumer_.report(incoming_tail_ == Tail::absent && home_.incoming_tails >= most_tails);
  doorbell_.announce_room();
}

void ShmLane::drop(Tail& tail, std::size_t& count) noexcept {
  if (std::exchange(tail, Tail::absent) != Tail::absent) --count;
}

// A whole tick passes before the first, so that a short exchange is followed by undisturbed sleep.
void ShmLane::keep_ticking() {
  if (!tick_.running()) tick_in(2);
}

// All lanes tick together, so that they wake a sleeper once.
void ShmLane::tick_in(std::int64_t boundaries) {
  const TimePoint next = std::chrono::floor<Tick>(Reactor::now()) + Tick(boundaries);
  tick_.start<&ShmLane::on_tick>(home_.reactor.timers(), next, *this);
}

void ShmLane::on_tick() {
  if (state_ != State::open) return;
  report_position();  // the peer's pages can go only once it knows that all have been read
  consumer_.report_next_record();

  if (outgoing_tail_ == Tail::unused && producer_.give_back_tail())
    drop(outgoing_tail_, home_.outgoing_tails);
  if (outgoing_tail_ == Tail::used) outgoing_tail_ = Tail::unused;
  if (incoming_tail_ == Tail::unused) drop(incoming_tail_, home_.incoming_tails);
  if (incoming_tail_ == Tail::used) incoming_tail_ = Tail::unused;
  const bool has_tail = outgoing_tail_ != Tail::absent || incoming_tail_ != Tail::absent;
  const bool has_sent =
      std::exchange(ticked_position_, producer_.position()) != producer_.position();
  if (has_sent || has_tail || !producer_.give_back_all()) tick_in(1);
}

}  // namespace keel::detail::shm
