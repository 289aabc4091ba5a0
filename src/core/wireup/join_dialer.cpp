// Lists a bond's paths, and decides when each is dialled.
#include "core/wireup/join_dialer.hpp"

#include <algorithm>

#include "core/wireup/wireup.hpp"
#include "util/scope.hpp"

namespace keel::detail {
namespace {

using namespace std::chrono_literals;

// In an outage, each path is dialled this many times per `peer_timeout`: the kernel would back off.
constexpr int rounds_per_timeout = 40;
constexpr Duration head_start_after_reset = 10ms;
// Otherwise the time between two rounds doubles, up to a limit for each kind of path.
constexpr Duration first_round_interval = 250ms;
constexpr Duration longest_failback_interval = 2s;
constexpr Duration longest_upgrade_interval = 8s;  // each round makes QPs on both sides
constexpr Duration longest_rail_interval = 32s;
constexpr Duration first_hold_down = 250ms;
constexpr Duration longest_hold_down = 32s;
constexpr Duration stable_time = 10s;  // a lane that has lasted this long was not flapping

Duration doubled(Duration first, int times, Duration most) {
  return std::min(first * (1 << std::clamp(times, 0, 16)), most);
}

}  // namespace

bool JoinDialer::is_in_outage() const noexcept {
  return bond_.state() == BondHealth::State::reconnecting;
}

void JoinDialer::stop() noexcept {
  drop_attempts([](const Attempt&) { return true; });
}

void JoinDialer::start_outage(std::optional<PathId> reset_path) noexcept {
  outage_began_at_ = bond_.wireup_.platform.now();
  reset_path_ = reset_path;
  last_failure_ = {};
  for (auto& [id, path] : paths_) {
    path.next_round = {};
    path.rounds = 0;
  }
}

// An attempt that the peer has answered goes on, since the peer may have joined its lane already.
void JoinDialer::end_outage() noexcept {
  drop_attempts([this](const Attempt& each) {
    return each.state() == Attempt::State::hello_sent &&
           (!bond_.is_client_ || !(each.path < bond_.primary()->name.path));
  });
}

void JoinDialer::note_joined(PathId id) noexcept {
  const auto found = paths_.find(id);
  if (found == paths_.end()) return;
  found->second.joined_at = bond_.wireup_.platform.now();
  found->second.rounds = 0;
}

void JoinDialer::note_lost(PathId id) noexcept {
  const auto found = paths_.find(id);
  if (found == paths_.end()) return;
  Path& path = found->second;
  const TimePoint now = bond_.wireup_.platform.now();
  const bool is_flapping = path.joined_at && now - *path.joined_at < stable_time;
  path.hold_down = is_flapping ? std::clamp(2 * path.hold_down, first_hold_down, longest_hold_down)
                               : Duration::zero();
  path.held_until = now + path.hold_down;
}

// The paths over TCP come first, since they connect sooner.
std::vector<JoinDialer::Candidate> JoinDialer::list_candidates(ConstBytes latest_addresses) const {
  Platform& platform = bond_.wireup_.platform;
  const std::vector<JoinRoute> routes =
      platform.port_transport().join_routes(bond_.peer_paths_, latest_addresses);
  std::vector<Candidate> candidates;
  for (const JoinRoute& route : routes) {
    if (!platform.port_transport().capabilities().carries_messages) break;
    const PathId id = PathId::of_link(bond_.is_client_, route.link);
    if (candidates.empty() || candidates.back().id != id) candidates.push_back({id});
    candidates.back().is_rail |= route.is_rail;
    candidates.back().routes.push_back(route);
  }
  if (!bond_.is_upgraded_) return candidates;
  const std::size_t own_count = platform.upgrade_transport()->port_count();
  for (std::uint8_t own = 0; own < PathId::most_rdma_ports && own < own_count; ++own) {
    for (std::uint8_t peers = 0; peers < PathId::most_rdma_ports && peers < bond_.peer_rdma_ports_;
         ++peers) {
      candidates.push_back(
          {PathId::of_ports(bond_.is_client_, own, peers), own, peers, false, routes});
    }
  }
  return candidates;
}

TimePoint JoinDialer::dial(bool wants_rails, ConstBytes latest_addresses) {
  const bool is_outage = is_in_outage();
  const PathId best = LaneName::of_first(bond_.is_upgraded_, 0).path;
  const PathId in_use = is_outage ? best : bond_.primary()->name.path;
  wants_rails &= !is_outage && !in_use.is_upgraded();
  if (!is_outage && (!bond_.is_client_ || (in_use <= best && !wants_rails)))
    return TimePoint::max();

  const TimePoint now = bond_.wireup_.platform.now();
  // A path that has no route now, as while its link is down, may have one later.
  TimePoint next = now + (is_outage ? bond_.wireup_.runtime.config.peer_timeout / rounds_per_timeout
                                    : longest_failback_interval);
  for (const Candidate& candidate : list_candidates(latest_addresses)) {
    Path& path = paths_[candidate.id];
    const bool is_wanted = candidate.id < in_use || (wants_rails && candidate.is_rail);
    if (!is_outage && (!is_wanted || bond_.member_on(candidate.id) != nullptr)) continue;
    TimePoint due = is_outage ? path.next_round : std::max(path.next_round, path.held_until);
    if (is_outage && reset_path_ && !reset_path_->is_like(candidate.id)) {
      due = std::max(due, outage_began_at_ + head_start_after_reset);
    }
    if (due <= now) {
      path.next_round = now + round_interval(candidate, path);
      start_round(candidate, path);
      due = path.next_round;
    }
    next = std::min(next, due);
  }
  return next;
}

Duration JoinDialer::round_interval(const Candidate& candidate, const Path& path) const noexcept {
  if (is_in_outage()) return bond_.wireup_.runtime.config.peer_timeout / rounds_per_timeout;
  Duration longest =
      candidate.id.is_upgraded() ? longest_upgrade_interval : longest_failback_interval;
  if (bond_.primary()->name.path < candidate.id) longest = longest_rail_interval;
  return doubled(first_round_interval, path.rounds, longest);
}

// The oldest round that is still under way is kept, since the path may only be slow.
void JoinDialer::start_round(const Candidate& candidate, Path& path) {
  std::optional<int> oldest_round;
  for (const Attempt& each : attempts_) {
    if (each.path != candidate.id) continue;
    if (each.state() != Attempt::State::hello_sent || (each.is_connected() && each.route.is_direct))
      return;
    oldest_round = oldest_round.value_or(each.round);
  }
  drop_attempts(
      [&](const Attempt& each) { return each.path == candidate.id && each.round != oldest_round; });
  ++path.rounds;
  Wireup& wireup = bond_.wireup_;
  const auto round = static_cast<int>(bond_.own_serial_);
  std::vector<std::pair<const JoinRoute*, Error>> failures;
  for (const JoinRoute& route : candidate.routes) {
    auto lane = wireup.platform.port_transport().connect(route.route);
    if (!lane) {
      failures.emplace_back(&route, lane.error());
      continue;
    }
    // If no attempt takes the lane, it still may not be destroyed inside a poll.
    const ScopeExit retire_if_left([&] {
      if (lane.value()) lane.value()->reset();
      wireup.loop.retire(std::move(lane.value()));
    });
    auto attempt = std::make_unique<Attempt>(*this, candidate, JoinRoute(route), round,
                                             std::move(lane.value()));
    attempt->transcript.hello = bond_.make_hello(++bond_.own_serial_);
    attempts_.push_back(*attempt.release());
    attempts_.back().send(attempts_.back().transcript.hello);
  }
  for (const auto& [route, error] : failures) on_failed(candidate.id, *route, error, false);
}

// A dying process may accept one more connection, so in an outage the first retries come soon.
void JoinDialer::on_failed(PathId id, const JoinRoute& route, const Error& error,
                           bool is_refused) noexcept {
  last_failure_ = copy_error(error);
  bond_.wireup_.runtime.log(LogLevel::debug, "cannot join a lane on {}: {}", route.route.name,
                            error.message);
  if (!is_in_outage()) return;
  if (is_refused && route.is_on_peer_host) {
    bond_.on_refused(error, std::ranges::any_of(attempts_, [](const Attempt& each) {
                       return each.route.is_on_peer_host;
                     }));
  }
  if (std::ranges::any_of(attempts_, [&](const Attempt& each) { return each.path == id; })) return;
  Path& path = paths_.find(id)->second;
  path.next_round =
      std::min(path.next_round, bond_.wireup_.platform.now() + doubled(1ms, path.rounds - 1, 1h));
}

void JoinDialer::describe(std::vector<LaneInfo>& lanes) const {
  Platform& platform = bond_.wireup_.platform;
  for (const Attempt& each : attempts_) {
    const Transport* transport =
        each.path.is_upgraded() ? platform.upgrade_transport() : &platform.port_transport();
    lanes.push_back({transport->name(), each.lane().remote(), LaneState::connecting});
  }
}

}  // namespace keel::detail
