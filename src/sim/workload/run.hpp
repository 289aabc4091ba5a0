// The run of one seed: its simulated world, its actors, and its rounds of random actions.
#pragma once

#include <fmt/core.h>

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "sim/workload/allowed_errors.hpp"
#include "sim/workload/request_tracker.hpp"
#include "sim/workload/workload.hpp"

namespace keel::detail::sim {

inline constexpr std::size_t max_hosts = 8;

/// What a seed decides before the world exists.
struct Plan {
  std::uint64_t world_seed = 0;
  keel::sim::Options options;
  std::size_t hosts = 2;
  std::size_t links = 1;  // between each two hosts
  bool reconnects = true;
  bool has_nat = false;  // a server cannot dial its clients
  bool progress_timeout = false;
  bool few_messages = false;     // unexpected_messages is small enough to be reached
  bool few_connections = false;  // pending_connections is small enough to be reached
  bool short_of_memory = false;  // allocations fail now and then
  bool defers = false;           // most listeners are deferred
};

/// Adds one seed, and the statistics of its simulation, to `report`.
void add_totals(Simulation& simulation, keel::sim::Report& report);

class Run : NonMovable {
 public:
  explicit Run(const Plan& plan) : plan_(plan), simulation_(plan.world_seed, plan.options) {}

  void add(std::unique_ptr<Workload> workload) { workloads_.push_back(std::move(workload)); }
  /// Runs one round with faults and one without, and adds the results to `report`.
  void execute(std::uint64_t seed, keel::sim::Report& report);

  [[nodiscard]] const Plan& plan() const noexcept { return plan_; }
  [[nodiscard]] Simulation& simulation() noexcept { return simulation_; }
  [[nodiscard]] Random& random() noexcept { return simulation_.network().random(); }
  [[nodiscard]] TimePoint now() noexcept { return simulation_.network().now(); }
  [[nodiscard]] RequestTracker& requests() noexcept { return requests_; }
  [[nodiscard]] AllowedErrors& allowed() noexcept { return allowed_; }
  /// A logical clock: each call returns a higher value.
  [[nodiscard]] std::uint64_t tick() noexcept { return ++ticks_; }
  /// True while the round is still taking random actions.
  [[nodiscard]] bool is_posting() const noexcept { return is_posting_; }
  [[nodiscard]] bool first_round() const noexcept { return first_round_; }

  /// Every actor so far, including the dead ones.
  [[nodiscard]] std::deque<Actor>& actors() noexcept { return actors_; }
  /// The newest actor on that host, which may be dead.
  [[nodiscard]] Actor& actor_on(HostId host) { return *latest_.at(host); }
  /// The actor at the other end of `ep`, if that is known and it is alive.
  [[nodiscard]] Actor* surviving_peer(const EndpointRecord& ep);
  /// Destroys the actor's worker, and starts another on its host a while later.
  void destroy_worker(Actor& actor);

  /// The newest actor on a random other host.
  [[nodiscard]] Actor& pick_other(const Actor& actor);
  /// One of the actor's endpoints or peers, and rarely one that has ended.
  [[nodiscard]] std::optional<TargetRef> pick_target(Actor& actor);
  /// Usually returns no deadline.
  [[nodiscard]] Deadline pick_deadline();
  /// Usually a few times the network's delay, and rarely seconds.
  [[nodiscard]] Duration pick_delay();
  /// A size near the eager limit.
  [[nodiscard]] std::size_t pick_size();

  /// Takes a random action that a handler may take.
  void act_in_handler(Actor& actor) { act(actor, true); }
  /// Calls `act_in_handler` with a probability that the seed chooses.
  void react(Actor& actor);

  void count_operation() noexcept { ++operations_; }
  /// Adds a call to the trace, if there is one.
  void note(const Actor& actor, std::string_view call, std::string_view detail = {});
  void fail(std::string message);
  template <class... Args>
  void expect(bool condition, fmt::format_string<Args...> violation, Args&&... args) {
    if (!condition) fail(fmt::format(violation, std::forward<Args>(args)...));
  }
  /// Records a violation by `operation` unless `condition` holds. Returns `condition`.
  bool check(bool condition, const Operation& operation, std::string_view complaint) {
    if (!condition) fail(fmt::format("{} {}", operation.name(), complaint));
    return condition;
  }

 private:
  void start_actor(Node& node);
  void choose_weights();
  void act(Actor& actor, bool in_handler);
  void run_round(std::size_t steps);
  void finish_round();
  void settle();
  void run_until(TimePoint until);
  void for_each_living(void (Workload::*step)(Actor&));
  void check_nothing_is_held(Actor& actor);

  Plan plan_;
  std::optional<std::string> violation_;
  std::deque<Actor> actors_;
  std::vector<Actor*> latest_;
  RequestTracker requests_{*this};
  std::vector<std::unique_ptr<Workload>> workloads_;
  std::vector<Action> actions_;
  unsigned total_weight_ = 0;
  double deadline_chance_ = 0;
  double hard_chance_ = 0;
  double reaction_chance_ = 0;
  bool is_posting_ = false;
  bool first_round_ = true;
  std::uint64_t ticks_ = 0;
  std::uint64_t operations_ = 0;
  // Declared late, so that the workers are destroyed before their buffers and handlers.
  Simulation simulation_;
  AllowedErrors allowed_{simulation_.network()};
};

}  // namespace keel::detail::sim
