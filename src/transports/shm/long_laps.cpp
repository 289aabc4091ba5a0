// Hands the right to long laps from ring to ring.
#include "transports/shm/long_laps.hpp"

#include <algorithm>

namespace keel::detail::shm {

bool LongLaps::grant(Producer& producer, TimePoint now) {
  auto holder = std::ranges::find(holders_, &producer, &Holder::producer);
  if (holder == holders_.end()) {
    if (producer.bulky_laps() < bulky_laps_to_qualify) return false;
    holder = std::ranges::min_element(holders_, {}, &Holder::last_grant);
    if (holder->producer != nullptr) {
      if (now - holder->last_grant < idle_time_to_lose) return false;
      holder->last_grant = now;  // one whose consumer lags must not shield the others
      if (!holder->producer->give_back_tail()) return false;
    }
  }
  *holder = {&producer, now};
  return true;
}

void LongLaps::forget(const Producer& producer) noexcept {
  for (Holder& holder : holders_) {
    if (holder.producer == &producer) holder = {};
  }
}

}  // namespace keel::detail::shm
