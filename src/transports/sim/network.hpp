// What all simulated hosts share: the clock, random numbers, events, names and partitions.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "keel/sim.hpp"
#include "transports/sim/random.hpp"
#include "util/non_movable.hpp"

namespace keel::detail::sim {

class Station;

using HostId = std::uint32_t;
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

  void reset(HostId one, HostId other);
  void partition(HostId one, HostId other);
  void heal(HostId one, HostId other);
  [[nodiscard]] bool partitioned(HostId one, HostId other) const {
    return !partitions_.empty() && partitions_.contains(std::minmax(one, other));
  }

 private:
  struct Host {
    std::string name;
    Station* station = nullptr;
  };

  void time_out_later(HostId observer, HostId silent, std::uint64_t partition);

  Random random_;
  keel::sim::NetworkOptions options_;
  // The clock does not start at zero, since code often takes zero for "no time".
  TimePoint now_{std::chrono::seconds(1)};
  std::multimap<TimePoint, std::function<void()>> events_;
  std::vector<Host> hosts_;
  // Partitions are numbered, so that the timeout of a healed one does not act on a later one.
  std::map<std::pair<HostId, HostId>, std::uint64_t> partitions_;
  std::uint64_t partitions_made_ = 0;
  std::uint64_t connections_ = 0;
  bool has_upgrades_ = false;
};

}  // namespace keel::detail::sim
