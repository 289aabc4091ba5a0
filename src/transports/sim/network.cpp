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
      scope.one_sided ? lane.reset_this_end() : lane.reset();
    });
  };
  reset_at(one, other);
  if (!scope.one_sided) reset_at(other, one);
}

void Network::partition(HostId one, HostId other, const FaultScope& scope) {
  for (const LinkId link : links_in(one, other, scope)) {
    std::uint64_t outage = outage_of(one, other, link);
    if (outage == 0) {
      outage = ++outage_count_;
      time_out_later(one, other, link, outage);
      time_out_later(other, one, link, outage);
    }
    stopped_[{other, one, link}] = outage;
    if (!scope.one_sided) stopped_[{one, other, link}] = outage;
  }
}

void Network::heal(HostId one, HostId other, const FaultScope& scope) {
  for (const LinkId link : links_in(one, other, scope)) {
    stopped_.erase({other, one, link});
    if (!scope.one_sided) stopped_.erase({one, other, link});
  }
}

std::uint64_t Network::outage_of(HostId one, HostId other, LinkId link) const {
  auto found = stopped_.find({one, other, link});
  if (found == stopped_.end()) found = stopped_.find({other, one, link});
  return found == stopped_.end() ? 0 : found->second;
}

TimePoint Network::expiry(const Station& observer) {
  const Duration timeout = observer.peer_timeout();
  return after(now_, random_.between(timeout - timeout / 8, timeout));
}

// Each side notices by itself, so healing in between leaves connections half open.
void Network::time_out_later(HostId observer, HostId silent, LinkId link, std::uint64_t outage) {
  if (station(observer) == nullptr) return;
  schedule(expiry(*station(observer)), [=, this] {
    if (outage_of(observer, silent, link) != outage || station(observer) == nullptr) return;
    station(observer)->for_each_lane_to(silent, [&](SimLane& lane) {
      if (lane.link() == link) lane.time_out();
    });
  });
}

}  // namespace keel::detail::sim
