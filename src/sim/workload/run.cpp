// Takes random actions, then ends all operations and has each workload check the results.
#include "sim/workload/run.hpp"

#include "sim/coverage.hpp"

namespace keel::detail::sim {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// This is longer than any chain of a plan's timeouts, pauses and deadlines.
constexpr Duration settling_time = seconds(60);
constexpr std::uint64_t max_events = 1'000'000;

}  // namespace

void Run::execute(std::uint64_t seed, keel::sim::Report& report) {
  latest_.resize(plan_.hosts);
  for (HostId host = 0; host < plan_.hosts; ++host) {
    start_actor(simulation_.add_node(host_name(host), {}, {.thread_safe = random().chance(0.1)}));
    for (HostId other = 0; other < host; ++other) {
      for (std::size_t link = 1; link < plan_.links; ++link)
        simulation_.network().add_link(host, other);
    }
  }
  choose_weights();
  run_round(random().between(10, 50 + 15 * plan_.hosts));
  // Surviving and restarted workers must now work as if there had been no fault.
  first_round_ = false;
  allowed_.clear();
  if (!violation_) run_round(random().below(10));

  expect(simulation_.statistics().replays_taken_for_real == 0,
         "a replayed packet was not counted as stale");
  for (Actor* actor : latest_) {
    if (actor->process != nullptr) report.stale_dropped += actor->process->counters().stale_dropped;
  }
  report.operations += operations_;
  if (violation_) report.violations.push_back({seed, *violation_});
  add_totals(simulation_, report);
}

void add_totals(Simulation& simulation, keel::sim::Report& report) {
  const Statistics& statistics = simulation.statistics();
  ++report.seeds;
  report.faults += statistics.faults;
  report.stale_dropped += statistics.stale_dropped;
  for (std::size_t index = 0; index < statistics.transitions.size(); ++index) {
    if (index == report.transitions.size())
      report.transitions.push_back({transition_names()[index]});
    report.transitions[index].taken += statistics.transitions[index];
  }
}

void Run::start_actor(Node& node) {
  Actor& actor = actors_.emplace_back(Actor{&node, node.process, node.worker.address().value()});
  actor.first_on_host = std::exchange(latest_[node.host], &actor) == nullptr;
  for (const auto& workload : workloads_) workload->set_up(actor);
}

Actor* Run::surviving_peer(const EndpointRecord& ep) {
  if (ep.remote_actor != nullptr) return ep.remote_actor->alive() ? ep.remote_actor : nullptr;
  Actor& newest = actor_on(ep.remote_host);
  return ep.is_remote_host_known && newest.first_on_host && newest.alive() ? &newest : nullptr;
}

void Run::destroy_worker(Actor& actor) {
  if (actor.process == nullptr) return;
  allowed_.broken(actor.host(), {});
  allowed_.aborted(actor.host(), {}, now());
  requests_.poll(actor);
  {
    // A worker that has no memory left must still report every request.
    const HeapScope charged(&std::exchange(actor.process, nullptr)->heap());
    actor.worker() = Worker();
  }
  requests_.end_unreported(actor);
  simulation_.network().schedule(now() + pick_delay(), [this, &node = *actor.node] {
    simulation_.restart(node);
    start_actor(node);
  });
}

// Swarm testing: a seed that omits some actions reaches deeper states with the others.
void Run::choose_weights() {
  actions_.push_back({6, [this](Actor& actor) { requests_.cancel_any(actor); }});
  for (const auto& workload : workloads_) {
    for (Action& action : workload->actions()) actions_.push_back(std::move(action));
  }
  for (Action& action : actions_) {
    action.weight *= random().pick({0U, 1U, 1U, 2U, 4U});
    total_weight_ += action.weight;
  }
  deadline_chance_ = random().pick({0.0, 0.1, 0.4});
  hard_chance_ = random().pick({0.0, 0.0, 0.2, 0.7});
  reaction_chance_ = random().pick({0.0, 0.1, 0.4});
}

void Run::act(Actor& actor, bool in_handler) {
  if (!is_posting_ || !actor.can_run()) return;
  std::uint64_t choice = random().below(total_weight_);
  for (const Action& action : actions_) {
    if (choice < action.weight) {
      if (action.from_handlers || !in_handler) action.perform(actor);
      return;
    }
    choice -= action.weight;
  }
}

void Run::react(Actor& actor) {
  if (random().chance(reaction_chance_)) act(actor, true);
}

void Run::run_round(std::size_t steps) {
  is_posting_ = true;
  for (const auto& workload : workloads_) workload->begin();
  const Duration pace = plan_.options.network.max_delay * random().pick({1, 4, 16}) / 8;
  for (; steps > 0 && !violation_; --steps) {
    run_until(now() + (random().chance(0.03) ? pick_delay() : random().between({}, pace)));
    Actor& actor = *random().pick(latest_);
    if (actor.can_run()) requests_.poll(actor);
    do {
      act(actor, false);
    } while (random().chance(0.3));
  }
  is_posting_ = false;
  finish_round();
}

void Run::finish_round() {
  for (const auto& workload : workloads_) workload->stop_faults();
  settle();
  requests_.check_waiting();
  for (const auto& workload : workloads_) workload->check_waiting();
  for_each_living(&Workload::drain);
  for (const auto& workload : workloads_) workload->cancel_pending();
  settle();
  requests_.check_all_ended();
  for_each_living(&Workload::release);
  requests_.check_all_ended();
  if (violation_) return;

  requests_.allow_hard_deadline_errors();
  for (const auto& workload : workloads_) workload->verify();
  requests_.verify();
  for (Actor* actor : latest_) check_nothing_is_held(*actor);
}

void Run::for_each_living(void (Workload::*step)(Actor&)) {
  for (Actor* actor : latest_) {
    for (const auto& workload : workloads_) {
      if (actor->alive()) (*workload.*step)(*actor);
    }
  }
  settle();
}

void Run::settle() {
  run_until(now() + settling_time);
  for (Actor* actor : latest_) {
    if (actor->alive()) requests_.poll(*actor);
  }
}

void Run::run_until(TimePoint until) {
  std::uint64_t events = 0;
  try {
    simulation_.wait(nullptr, until, [&] { return violation_ || ++events > max_events; });
  } catch (const std::bad_alloc&) {
    fail("std::bad_alloc came out of a worker's progress");
  }
  if (events > max_events) fail("the workers never come to rest");
}

void Run::check_nothing_is_held(Actor& actor) {
  for (const Counter& counter : actor.worker().counters()) {
    for (const std::string_view name : {"requests", "endpoints", "messages", "unexpected_bytes",
                                        "replay_bytes", "pending_connections", "protocol_errors"}) {
      if (counter.name != name) continue;
      expect(counter.value == 0, "{} ends with {} = {}", actor.name(), name, counter.value);
    }
  }
}

Actor& Run::pick_other(const Actor& actor) {
  return *latest_[(actor.host() + random().between(1, plan_.hosts - 1)) % plan_.hosts];
}

std::optional<TargetRef> Run::pick_target(Actor& actor) {
  if (!actor.peers.empty() && (actor.endpoints.empty() || random().chance(0.25))) {
    const PeerEntry& entry = random().pick(actor.peers);
    if (!entry.actor->alive()) allowed_.broken(actor.host(), entry.actor->host());
    return TargetRef{entry.peer, nullptr, entry.actor};
  }
  for (int attempt = 0; attempt < 4 && !actor.endpoints.empty(); ++attempt) {
    EndpointRecord& ep = random().pick(actor.endpoints).second;
    if (!ep.gone() || (first_round_ && random().chance(0.1))) return TargetRef{ep.endpoint, &ep};
  }
  return std::nullopt;
}

Deadline Run::pick_deadline() {
  if (!random().chance(deadline_chance_)) return {};
  const Duration delay = random().chance(0.1) ? Duration::zero() : pick_delay();
  return {now() + delay, random().chance(hard_chance_)};
}

Duration Run::pick_delay() {
  const Duration packet = plan_.options.network.max_delay;
  const Duration longest =
      random().pick<Duration>({packet / 4, packet, packet, 3 * packet, 3 * packet, 10 * packet,
                               milliseconds(1), seconds(5)});
  return random().between({}, longest);
}

std::size_t Run::pick_size() {
  const std::size_t limit = plan_.options.network.eager_limit_bytes;
  return random().pick<std::size_t>({0, limit, limit + 1, random().below(limit + 1),
                                     random().below(limit + 1), limit + random().below(200),
                                     limit + random().below(200)});
}

void Run::note(const Actor& actor, std::string_view call, std::string_view detail) {
  if (Trace* trace = simulation_.trace()) trace->mark(actor.host(), "call", call, detail);
}

void Run::fail(std::string message) {
  if (violation_) return;
  if (Trace* trace = simulation_.trace()) trace->mark(0, "violation", "violation", message);
  violation_ = std::move(message);
}

}  // namespace keel::detail::sim
