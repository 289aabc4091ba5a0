// What all simulated hosts share: the clock, random numbers, events, names and links.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "keel/sim.hpp"
#include "transports/sim/random.hpp"
#include "util/non_movable.hpp"

namespace keel::detail::sim {

class Station;

using HostId = std::uint32_t;
/// Numbers the links between two hosts, from zero.
using LinkId = std::uint32_t;
inline constexpr TimePoint never = TimePoint::max();

class Network : NonMovable {
 public:
  Network(std::uint64_t seed, const keel::sim::NetworkOptions& options)
      : random_(seed), options_(options) {}

  [[nodiscard]] Random& random() noexcept { return random_; }
  [[nodiscard]] const keel::sim::NetworkOptions& options() const noexcept { return options_; }

  /// Whether the processes that start from now on have an upgrade transport.
  [[nodiscard]] bool has_upgrades() const noexcept { return has_upgrades_; }
  void enable_upgrades() noexcept { has_upgrades_ = true; }

  /// Whether a worker that has accepted an endpoint cannot dial back, as if its client were behind
  /// NAT.
  [[nodiscard]] bool has_nat() const noexcept { return has_nat_; }
  void enable_nat() noexcept { has_nat_ = true; }

  /// Is told when a fault holds up a connect between two hosts, for longer than it is sure to wait.
  std::function<void(HostId, HostId)> on_connect_held_up;

  [[nodiscard]] TimePoint now() const noexcept { return now_; }
  void advance_to(TimePoint when) noexcept { now_ = std::max(now_, when); }
  /// A random arrival time for a packet that is sent now.
  [[nodiscard]] TimePoint arrival();

  /// Events of the same time run in the order scheduled.
  void schedule(TimePoint when, std::function<void()> event);
  [[nodiscard]] TimePoint next_event() const noexcept {
    return events_.empty() ? never : events_.begin()->first;
  }
  void run_next_event();

  HostId add_host(std::string_view name);
  [[nodiscard]] std::size_t host_count() const noexcept { return hosts_.size(); }
  [[nodiscard]] std::optional<HostId> find_host(std::string_view name) const;
  [[nodiscard]] const std::string& name(HostId host) const { return hosts_[host].name; }
  /// The process that runs on the host; null while there is none.
  [[nodiscard]] Station* station(HostId host) const { return hosts_[host].station; }
  void set_station(HostId host, Station* station) { hosts_[host].station = station; }

  [[nodiscard]] std::uint64_t next_connection() noexcept { return ++connections_; }

  LinkId add_link(HostId one, HostId other) { return ++added_links_[std::minmax(one, other)]; }
  [[nodiscard]] LinkId link_count(HostId one, HostId other) const;

  void reset(HostId one, HostId other, const keel::sim::FaultScope& scope);
  void partition(HostId one, HostId other, const keel::sim::FaultScope& scope);
  void heal(HostId one, HostId other, const keel::sim::FaultScope& scope);
  /// True if a partition stops this direction of the link.
  [[nodiscard]] bool is_direction_down(HostId from, HostId to, LinkId link) const {
    return !stopped_.empty() && stopped_.contains({from, to, link});
  }
  /// True if a partition stops either direction, so that nothing sent on the link is acknowledged.
  [[nodiscard]] bool is_either_direction_down(HostId one, HostId other, LinkId link) const {
    return is_direction_down(one, other, link) || is_direction_down(other, one, link);
  }

 private:
  struct Host {
    std::string name;
    Station* station = nullptr;
  };

  using Direction = std::tuple<HostId, HostId, LinkId>;  // from, to, and on which link

  [[nodiscard]] std::vector<LinkId> links_in(HostId one, HostId other,
                                             const keel::sim::FaultScope& scope) const;
  /// Tells each lane on the link that a partition has begun or ended.
  void tell_lanes(HostId one, HostId other, LinkId link);

  Random random_;
  keel::sim::NetworkOptions options_;
  // The clock does not start at zero, since code often takes zero for "no time".
  TimePoint now_{std::chrono::seconds(1)};
  std::multimap<TimePoint, std::function<void()>> events_;
  std::vector<Host> hosts_;
  std::map<std::pair<HostId, HostId>, LinkId> added_links_;
  std::set<Direction> stopped_;
  std::uint64_t connections_ = 0;
  bool has_upgrades_ = false;
  bool has_nat_ = false;
};

}  // namespace keel::detail::sim
