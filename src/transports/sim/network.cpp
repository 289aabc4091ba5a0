// Runs scheduled events, and applies the faults that concern two hosts.
#include "transports/sim/network.hpp"

#include <numeric>

#include "base/timers.hpp"
#include "transports/sim/station.hpp"

namespace keel::detail::sim {

using keel::sim::FaultScope;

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

LinkId Network::link_count(HostId one, HostId other) const {
  const auto added = added_links_.find(std::minmax(one, other));
  return added == added_links_.end() ? 1 : 1 + added->second;
}

std::vector<LinkId> Network::links_in(HostId one, HostId other, const FaultScope& scope) const {
  if (scope.link) return {static_cast<LinkId>(*scope.link)};
  std::vector<LinkId> links(link_count(one, other));
  std::iota(links.begin(), links.end(), LinkId{0});
  return links;
}

void Network::reset(HostId one, HostId other, const FaultScope& scope) {
  const auto reset_at = [&](HostId near, HostId far) {
    if (station(near) == nullptr) return;
    station(near)->for_each_lane_to(far, [&](SimLane& lane) {
      if (scope.link.value_or(lane.link()) != lane.link()) return;
      scope.one_sided ? lane.reset_this_end() : lane.reset_both_ends();
    });
  };
  reset_at(one, other);
  if (!scope.one_sided) reset_at(other, one);
}

void Network::partition(HostId one, HostId other, const FaultScope& scope) {
  for (const LinkId link : links_in(one, other, scope)) {
    stopped_.insert({other, one, link});
    if (!scope.one_sided) stopped_.insert({one, other, link});
    tell_lanes(one, other, link);
  }
}

void Network::heal(HostId one, HostId other, const FaultScope& scope) {
  for (const LinkId link : links_in(one, other, scope)) {
    stopped_.erase({other, one, link});
    if (!scope.one_sided) stopped_.erase({one, other, link});
    tell_lanes(one, other, link);
  }
}

void Network::tell_lanes(HostId one, HostId other, LinkId link) {
  for (const auto& [near, far] : {std::pair(one, other), std::pair(other, one)}) {
    if (station(near) == nullptr) continue;
    station(near)->for_each_lane_to(far, [&](SimLane& lane) {
      if (lane.link() == link) lane.update_silence();
    });
  }
}

}  // namespace keel::detail::sim
