// The workload that injects faults at random times and packets, and allows the resulting errors.
#include "sim/workload/run.hpp"

namespace keel::detail::sim {
namespace {

using keel::sim::Fault;
using keel::sim::FaultScope;
using keel::sim::Rule;
using keel::sim::When;

// Pauses up to this length never add up to a timeout.
constexpr Duration harmless_pause = std::chrono::milliseconds(10);

// A bond must ride out silences up to this sum, and any number of resets. The seeds' `peer_timeout`
// is three times as long.
constexpr Duration harmless_outages = std::chrono::seconds(1);

class FaultWorkload final : public Workload {
 public:
  explicit FaultWorkload(Run& run) : Workload(run), enabled_(run.random().chance(0.7)) {
    run.simulation().network().on_connect_held_up = [&run](HostId one, HostId other) {
      run.allowed().broken(one, other);
    };
  }

  std::vector<Action> actions() override {
    const auto fault = [this](void (FaultWorkload::*inject)(Actor&)) {
      const auto perform = [this, inject](Actor& actor) {
        if (enabled_) (this->*inject)(actor);
      };
      return Action{1, perform, false};
    };
    return {fault(&FaultWorkload::crash),
            fault(&FaultWorkload::reset),
            fault(&FaultWorkload::partition),
            fault(&FaultWorkload::pause),
            fault(&FaultWorkload::fault_at_packet),
            fault(&FaultWorkload::hold_packet),
            fault(&FaultWorkload::reset_at_packet),
            {2, [this](Actor& actor) { duplicate_packet(actor); }},
            {6, [this](Actor& actor) { act_at_packet(actor); }},
            {run_.plan().short_of_memory ? 8U : 0U,
             [this](Actor& actor) { run_out_of_memory(actor); }}};
  }

  void begin() override {
    const Plan& plan = run_.plan();
    for (HostId host = 0; host < plan.hosts; ++host) {
      // Most allocations are made early, while endpoints connect and pools are empty.
      if (plan.short_of_memory && run_.random().chance(0.3)) run_out_of_memory(run_.actor_on(host));
      // An acceptor that is full drops a pending connection, even if it cannot send the refusal.
      if (plan.few_connections) {
        run_.allowed().allow({}, host, {Status::unreachable, Status::peer_failed});
      }
      if (plan.few_messages) {
        run_.allowed().allow({}, host, {Status::limit_reached, Status::peer_failed});
      }
    }
  }

  void stop_faults() override {
    enabled_ = false;
    for (Actor& actor : run_.actors()) {
      if (!actor.alive()) continue;
      actor.process->clear_rules();
      actor.process->heap().recover();
    }
  }

 private:
  // Half of the time there is no crash: the program destroys its worker with requests in flight.
  void crash(Actor& actor) {
    if (run_.random().chance(0.5)) {
      actor.process->crash();
    } else {
      run_.simulation().note_fault(actor.host(), "exit");
    }
    run_.destroy_worker(actor);
  }

  FaultScope pick_scope() {
    Random& random = run_.random();
    FaultScope scope{.one_sided = random.chance(0.4)};
    if (random.chance(0.5)) scope.link = random.below(run_.plan().links);
    return scope;
  }

  // With `many_routes`, some endpoints are on the transport that stands for shared memory. The
  // progress timeout may be shorter than an outage. The endpoint that `accept` gives fails with its
  // client's first connection.
  [[nodiscard]] bool has_only_bonds() const {
    const Plan& plan = run_.plan();
    return plan.reconnects && !plan.options.network.many_routes && !plan.progress_timeout &&
           !plan.defers;
  }
  // Only the tenth hang-up makes a connect fail.
  void allow_reset_errors(HostId one, AllowedErrors::Host other) {
    constexpr int harmless_resets = 4;
    if (!has_only_bonds() || ++resets_ > harmless_resets) run_.allowed().broken(one, other);
  }
  void allow_outage_errors(HostId one, HostId other, Duration duration) {
    if (duration <= harmless_pause) return;
    outages_ += duration;
    if (!has_only_bonds() || outages_ > harmless_outages) run_.allowed().broken(one, other);
  }
  // A lane that is silent for good is given up once it has stalled, and another is dialled.
  [[nodiscard]] Duration time_to_replace_lane() const {
    return std::chrono::milliseconds(run_.plan().links > 1 ? 300 : 750);
  }

  void reset(Actor& actor) {
    const Actor& other = run_.pick_other(actor);
    const FaultScope scope = pick_scope();
    allow_reset_errors(actor.host(), other.host());
    if (scope.one_sided) allow_outage_errors(actor.host(), other.host(), time_to_replace_lane());
    run_.simulation().reset(*actor.node, *other.node, scope);
  }

  void partition(Actor& actor) {
    Simulation& simulation = run_.simulation();
    Node& one = *actor.node;
    Node& other = *run_.pick_other(actor).node;
    const Duration duration = run_.pick_delay() * 2;
    const FaultScope scope = pick_scope();
    // The last link stays up unless the partition is of all, or names it.
    const bool spares_link = scope.link && *scope.link + 1 < run_.plan().links;
    allow_outage_errors(one.host, other.host,
                        spares_link ? std::min(duration, time_to_replace_lane()) : duration);
    simulation.partition(one, other, scope);
    simulation.network().schedule(run_.now() + duration, [&simulation, &one, &other, scope] {
      simulation.heal(one, other, scope);
    });
  }

  void pause(Actor& actor) {
    const Duration duration = run_.pick_delay() * 2;
    allow_pause_errors(actor, duration);
    actor.process->pause(duration);
  }

  // Without a progress timeout, only a handshake can time out on a live peer.
  void allow_pause_errors(const Actor& actor, Duration duration) {
    if (duration <= harmless_pause) return;
    // A simulated worker has no thread that dials for it, so a server cannot tell that it lives.
    if (run_.plan().progress_timeout || run_.plan().has_nat)
      run_.allowed().broken(actor.host(), {});
    run_.allowed().allow(actor.host(), {}, {Status::unreachable});
    run_.allowed().allow({}, actor.host(), {Status::unreachable});
  }

  void run_out_of_memory(Actor& actor) {
    if (!run_.first_round()) return;
    Random& random = run_.random();
    const std::uint64_t successes = random.below(random.pick({1U, 4U, 16U, 64U}));
    const std::uint64_t failures = random.pick({1U, 1U, 1U, 2U, 5U, 100U});
    if (Trace* trace = run_.simulation().trace()) {
      trace->mark(actor.host(), "fault", "out of memory",
                  fmt::format("{} allocations fail after {}", failures, successes));
    }
    run_.allowed().broken(actor.host(), {});
    run_.allowed().allow(actor.host(), {}, {Status::limit_reached});
    run_.allowed().allow({}, actor.host(), {Status::limit_reached});
    actor.process->heap().run_out(successes, failures);
  }

  Rule pick_moment() {
    static const std::vector<std::string_view> kinds = keel::sim::packet_kinds();
    Random& random = run_.random();
    Rule rule;
    rule.when = random.pick(
        {When::before_send, When::after_send, When::before_receive, When::after_receive});
    if (random.chance(0.7)) rule.packet = random.pick(kinds);
    rule.nth = rule.packet.empty() ? random.between(1, 6) : 1;
    return rule;
  }

  void fault_at_packet(Actor& actor) {
    Rule rule = pick_moment();
    rule.fault = run_.random().pick({Fault::crash, Fault::pause, Fault::reset});
    rule.duration = run_.pick_delay();
    rule.then = [this, &actor, fault = rule.fault, duration = rule.duration] {
      if (fault == Fault::crash) return run_.destroy_worker(actor);
      if (fault == Fault::pause) return allow_pause_errors(actor, duration);
      allow_reset_errors(actor.host(), {});
    };
    actor.process->add_rule(std::move(rule));
  }

  // A second rule often breaks the lane that is to replace the first, in its join or its replay.
  void reset_at_packet(Actor& actor) {
    Rule rule = pick_moment();
    rule.fault = Fault::reset;
    rule.then = [this, &actor] {
      allow_reset_errors(actor.host(), {});
      if (enabled_ && actor.alive() && run_.random().chance(0.5)) reset_at_packet(actor);
    };
    actor.process->add_rule(std::move(rule));
  }

  void hold_packet(Actor& actor) {
    const Actor& other = run_.pick_other(actor);
    Rule rule = pick_moment();
    rule.when = When::after_send;
    rule.fault = Fault::hold;
    rule.duration = run_.random().chance(0.1) ? forever : run_.pick_delay() * 2;
    rule.then = [this, &actor, &other, duration = std::min(rule.duration, time_to_replace_lane())] {
      allow_outage_errors(actor.host(), other.host(), duration);
    };
    Simulation::add_rule(*actor.node, *other.node, std::move(rule));
  }

  // A copy is stale when it arrives, so it allows no error.
  void duplicate_packet(Actor& actor) {
    actor.process->add_rule({.packet = std::string(name_of(run_.random().pick(duplicable_packets))),
                             .fault = Fault::duplicate,
                             .duration = run_.pick_delay()});
  }

  // This is not a fault. It runs an action between two packets, which random timing rarely does.
  void act_at_packet(Actor& actor) {
    Rule rule = pick_moment();
    rule.then = [this, &actor] { run_.act_in_handler(actor); };
    actor.process->add_rule(std::move(rule));
  }

  bool enabled_;
  int resets_ = 0;
  Duration outages_{};
};

}  // namespace

void add_faults(Run& run) { run.add(std::make_unique<FaultWorkload>(run)); }

}  // namespace keel::detail::sim
