// Runs scheduled events, and applies the faults that concern two hosts.
#include "transports/sim/network.hpp"

#include "base/timers.hpp"
#include "transports/sim/station.hpp"

namespace keel::detail::sim {

TimePoint Network::arrival() {
  const Duration longest = random_.chance(options_.stall_chance)
                               ? std::max(options_.max_stall, options_.max_delay)
                               : options_.max_delay;
  return after(now_, random_.between(options_.min_delay, longest));
}

void Network::schedule(TimePoint when, std::function<void()> event) {
  events_.emplace(when, std::move(event));
}

void Network::run_next_event() {
  const auto event = events_.extract(events_.begin());
  advance_to(event.key());
  event.mapped()();
}

HostId Network::add_host(std::string_view name) {
  hosts_.push_back({std::string(name)});
  return static_cast<HostId>(hosts_.size() - 1);
}

std::optional<HostId> Network::find_host(std::string_view name) const {
  for (HostId host = 0; host < hosts_.size(); ++host) {
    if (hosts_[host].name == name) return host;
  }
  return std::nullopt;
}

void Network::reset(HostId one, HostId other) {
  for (const auto& [near, far] : {std::pair(one, other), std::pair(other, one)}) {
    if (station(near) == nullptr) continue;
    station(near)->for_each_lane_to(far, [](SimLane& lane) { lane.reset(); });
  }
}

void Network::partition(HostId one, HostId other) {
  if (!partitions_.emplace(std::minmax(one, other), ++partitions_made_).second) return;
  time_out_later(one, other, partitions_made_);
  time_out_later(other, one, partitions_made_);
}

// Each side notices by itself, so healing in between leaves connections half open.
void Network::time_out_later(HostId observer, HostId silent, std::uint64_t partition) {
  if (station(observer) == nullptr) return;
  const Duration timeout = station(observer)->peer_timeout();
  schedule(now_ + random_.between(timeout - timeout / 8, timeout), [=, this] {
    const auto found = partitions_.find(std::minmax(observer, silent));
    if (found == partitions_.end() || found->second != partition) return;
    if (station(observer) == nullptr) return;
    station(observer)->for_each_lane_to(silent, [](SimLane& lane) { lane.time_out(); });
  });
}

void Network::heal(HostId one, HostId other) { partitions_.erase(std::minmax(one, other)); }

}  // namespace keel::detail::sim
