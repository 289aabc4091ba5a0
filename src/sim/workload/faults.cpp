// The family of faults, at random times and at random packets. Each adds the excuses that it gives.
#include "sim/workload/run.hpp"

namespace keel::detail::sim {
namespace {

using keel::sim::Fault;
using keel::sim::Rule;
using keel::sim::When;

// Shorter pauses do not add up to any timeout.
constexpr Duration harmless_pause = std::chrono::milliseconds(10);

class FaultWorkload final : public Workload {
 public:
  explicit FaultWorkload(Run& run) : run_(run), enabled_(run.random().chance(0.7)) {}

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
            {6, [this](Actor& actor) { act_at_packet(actor); }},
            {run_.plan().short_of_memory ? 8U : 0U,
             [this](Actor& actor) { run_out_of_memory(actor); }}};
  }

  void begin() override {
    const Plan& plan = run_.plan();
    for (HostId host = 0; host < plan.hosts; ++host) {
      // Most allocations are made early, while endpoints connect and pools are empty.
      if (plan.short_of_memory && run_.random().chance(0.3)) run_out_of_memory(run_.actor_on(host));
      // To make room, a visitor is dropped whether or not its lane takes the refusal.
      if (plan.few_connections) {
        run_.allowed().allow_others(host, {Status::unreachable, Status::peer_failed});
      }
      if (plan.few_messages) {
        run_.allowed().allow_others(host, {Status::limit_reached, Status::peer_failed});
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
  Actor& pick_other(const Actor& actor) {
    const std::size_t hosts = run_.plan().hosts;
    return run_.actor_on(
        static_cast<HostId>((actor.host() + run_.random().between(1, hosts - 1)) % hosts));
  }

  // With no crash first, it is a program that destroys its worker with everything in flight.
  void crash(Actor& actor) {
    if (run_.random().chance(0.5)) {
      actor.process->crash();
    } else {
      run_.simulation().note_fault(actor.host(), "exit");
    }
    run_.destroy_worker(actor);
  }

  void reset(Actor& actor) {
    const Actor& other = pick_other(actor);
    run_.allowed().broken(actor.host(), other.host());
    run_.simulation().reset(*actor.node, *other.node);
  }

  void partition(Actor& actor) {
    Simulation& simulation = run_.simulation();
    Node& one = *actor.node;
    Node& other = *pick_other(actor).node;
    const Duration duration = run_.pick_delay() * 2;
    if (duration > harmless_pause) run_.allowed().broken(one.host, other.host);
    simulation.partition(one, other);
    simulation.network().schedule(run_.now() + duration,
                                  [&simulation, &one, &other] { simulation.heal(one, other); });
  }

  void pause(Actor& actor) {
    const Duration duration = run_.pick_delay() * 2;
    allow_pause_errors(actor, duration);
    actor.process->pause(duration);
  }

  // Without a progress timeout, only a handshake may lose patience with a live peer.
  void allow_pause_errors(const Actor& actor, Duration duration) {
    if (duration <= harmless_pause) return;
    if (run_.plan().progress_timeout) run_.allowed().broken(actor.host(), std::nullopt);
    run_.allowed().allow(actor.host(), std::nullopt, {Status::unreachable});
    run_.allowed().allow_others(actor.host(), {Status::unreachable});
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
    run_.allowed().broken(actor.host(), std::nullopt);
    run_.allowed().allow(actor.host(), std::nullopt, {Status::limit_reached});
    run_.allowed().allow_others(actor.host(), {Status::limit_reached});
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
      run_.allowed().broken(actor.host(), std::nullopt);
    };
    actor.process->add_rule(std::move(rule));
  }

  // It is no fault, but it finds the moments between two packets that random times miss.
  void act_at_packet(Actor& actor) {
    Rule rule = pick_moment();
    rule.then = [this, &actor] { run_.act_in_handler(actor); };
    actor.process->add_rule(std::move(rule));
  }

  Run& run_;
  bool enabled_;
};

}  // namespace

std::unique_ptr<Workload> make_faults(Run& run) { return std::make_unique<FaultWorkload>(run); }

}  // namespace keel::detail::sim
