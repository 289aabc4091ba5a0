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

// In each direction. Senders that begin long laps at the same time can exceed it at a receiver.
constexpr std::size_t most_extensions = 8;
// Populating an extension takes a millisecond, which one large message does not repay.
constexpr std::uint32_t bulky_laps_to_qualify = 4;
using Tick = std::chrono::duration<std::int64_t, std::ratio<2>>;

}  // namespace

void ShmLane::consider_long_lap(std::size_t size_bytes) {
  if (!producer_.wants_long_lap(size_bytes)) return;
  if (!tx_extension_.is_resident()) {
    if (producer_.bulky_laps() < bulky_laps_to_qualify) return;
    if (iface_.tx_extensions == most_extensions || !segment_.outgoing.open_extension()) return;
    segment_.outgoing.populate_extension();
  }
  tx_extension_.note_use();
  producer_.lengthen_lap();
}

void ShmLane::on_report_due() {
  if (consumer_.is_in_extension()) {
    if (!rx_extension_.is_resident()) segment_.incoming.populate_extension();
    rx_extension_.note_use();
  }
  report_position();
  keep_ticking();
}

void ShmLane::report_position() {
  consumer_.report(!rx_extension_.is_resident() && iface_.rx_extensions >= most_extensions);
  doorbell_.announce_room();
}

// The first tick is a whole period away, so that it does not wake a worker after a short exchange.
void ShmLane::keep_ticking() {
  if (!tick_.running()) tick_in(2);
}

// All lanes tick together, so that they wake a sleeper once.
void ShmLane::tick_in(std::int64_t boundaries) {
  const TimePoint next = std::chrono::floor<Tick>(Reactor::now()) + Tick(boundaries);
  tick_.start<&ShmLane::on_tick>(iface_.reactor.timers(), next, *this);
}

void ShmLane::on_tick() {
  if (state_ != State::open) return;
  report_position();  // the peer frees its pages only once it knows that they have been read
  consumer_.report_next_record();

  if (tx_extension_.age() && producer_.release_extension()) tx_extension_.drop();
  if (rx_extension_.age()) rx_extension_.drop();
  const bool has_extension = tx_extension_.is_resident() || rx_extension_.is_resident();
  const bool has_sent =
      std::exchange(ticked_position_, producer_.position()) != producer_.position();
  if (has_sent || has_extension || !producer_.release_all()) tick_in(1);
}

}  // namespace keel::detail::shm
