// Lists a bond's paths, and decides when each is dialled.
#include "core/wireup/join_dialer.hpp"

#include <algorithm>

#include "core/wireup/wireup.hpp"
#include "util/scope.hpp"

namespace keel::detail {
namespace {

using namespace std::chrono_literals;

// In an outage, each path gets a new socket this many times per `peer_timeout`, because the
// kernel's retries of a SYN back off exponentially.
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
  for (Waiter& waiter : waiters_) unlist<DialQueue::Waiter>(waiter);
}

void JoinDialer::stop_unanswered() noexcept {
  drop_attempts([](const Attempt& each) { return each.state() == Attempt::State::hello_sent; });
}

void JoinDialer::start_outage(std::optional<PathId> lost_path, bool is_reset) noexcept {
  outage_began_at_ = bond_.wireup_.platform.now();
  lost_path_ = lost_path;
  is_reset_ = is_reset;
  last_failure_ = {};
  for (auto& [id, path] : paths_) {
    path.next_round = {};
    path.rounds = 0;
    path.has_join_port_refused = false;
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
  const TimePoint now = bond_.wireup_.platform.now();
  // A path that has no route now, as while its link is down, may have one later.
  TimePoint next = now + longest_failback_interval;
  if (is_in_outage()) {
    if (bond_.awaits_clients_join()) return TimePoint::max();
    for (const Candidate& candidate : list_candidates(latest_addresses)) {
      next = std::min(next, dial_in_outage(candidate, now));
    }
    // A bond that waits in a queue is called when its turn comes.
    if (std::ranges::any_of(waiters_, &Waiter::is_linked)) return next;
    return std::min(next, now + bond_.wireup_.runtime.config.peer_timeout / rounds_per_timeout);
  }

  const PathId in_use = bond_.primary()->name.path;
  const bool is_on_best = in_use <= LaneId::of_first(bond_.is_upgraded_, 0).path;
  wants_rails &= !in_use.is_upgraded();
  if (!bond_.is_client_ || (is_on_best && !wants_rails)) return TimePoint::max();
  for (const Candidate& candidate : list_candidates(latest_addresses)) {
    const bool is_wanted = candidate.id < in_use || (wants_rails && candidate.is_rail);
    if (!is_wanted || bond_.member_on(candidate.id) != nullptr) continue;
    const Path& path = paths_[candidate.id];
    next = std::min(next, dial_if_due(candidate, std::max(path.next_round, path.held_until),
                                      DialKind::background, now));
  }
  return next;
}

TimePoint JoinDialer::dial_in_outage(const Candidate& candidate, TimePoint now) {
  const Path& path = paths_[candidate.id];
  const bool is_lost = lost_path_ && lost_path_->has_same_ends(candidate.id);
  TimePoint due = path.next_round;
  if (is_reset_ && lost_path_ && !is_lost) {
    due = std::max(due, outage_began_at_ + head_start_after_reset);
  }
  const bool is_first = path.rounds == 0 && (is_reset_ || !is_lost);
  return dial_if_due(candidate, due, is_first ? DialKind::first : DialKind::retry, now);
}

// Returns when the path is due next, which is never while it waits in a queue.
TimePoint JoinDialer::dial_if_due(const Candidate& candidate, TimePoint due, DialKind kind,
                                  TimePoint now) {
  if (due > now) return due;
  const auto index = static_cast<std::size_t>(kind);
  DialQueue& queue = bond_.wireup_.dial_queues.at(index);
  const bool needs_round = !has_hopeful_attempt(candidate.id);
  if (needs_round && !queue.try_enter(waiters_.at(index))) return TimePoint::max();
  Path& path = paths_[candidate.id];
  path.next_round = now + round_interval(candidate, path);
  if (needs_round) start_round(candidate, path, queue);
  return path.next_round;
}

bool JoinDialer::has_hopeful_attempt(PathId id) const noexcept {
  return std::ranges::any_of(attempts_, [id](const Attempt& each) {
    return each.path == id && (each.state() != Attempt::State::hello_sent ||
                               (each.is_connected() && each.route.is_direct));
  });
}

Duration JoinDialer::round_interval(const Candidate& candidate, const Path& path) const noexcept {
  if (is_in_outage()) return bond_.wireup_.runtime.config.peer_timeout / rounds_per_timeout;
  Duration longest =
      candidate.id.is_upgraded() ? longest_upgrade_interval : longest_failback_interval;
  if (bond_.primary()->name.path < candidate.id) longest = longest_rail_interval;
  return doubled(first_round_interval, path.rounds, longest);
}

// The oldest round that is still under way is kept, since the path may only be slow.
void JoinDialer::start_round(const Candidate& candidate, Path& path, DialQueue& queue) {
  const auto oldest = std::ranges::find(attempts_, candidate.id, &Attempt::path);
  const std::uint64_t oldest_round = oldest == attempts_.end() ? 0 : oldest->round;
  drop_attempts(
      [&](const Attempt& each) { return each.path == candidate.id && each.round != oldest_round; });
  ++path.rounds;
  Wireup& wireup = bond_.wireup_;
  const std::uint64_t round = bond_.own_serial_;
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
    queue.add(attempts_.back());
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
  Path& path = paths_.find(id)->second;
  if (is_refused && route.is_join_port) {
    path.has_join_port_refused = true;
    for (Attempt& each : attempts_) {
      if (each.path == id) each.distrust();
    }
  }
  if (std::ranges::any_of(attempts_, [&](const Attempt& each) { return each.path == id; })) return;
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
