// One seed's workload: its world, its actors, and the course of its rounds.
#pragma once

#include <fmt/core.h>

#include <deque>
#include <optional>
#include <string>

#include "sim/workload/request_tracker.hpp"
#include "sim/workload/workload.hpp"

namespace keel::detail::sim {

/// What a seed decides before the world exists.
struct Plan {
  std::uint64_t world_seed = 0;
  keel::sim::Options options;
  std::size_t hosts = 2;
  bool progress_timeout = false;
  bool few_messages = false;     // unexpected_messages is small enough to be reached
  bool few_connections = false;  // and so is pending_connections
  bool short_of_memory = false;  // allocations fail now and then
};

/// Adds what a world has counted, and one more seed, to `report`.
void add_totals(Simulation& simulation, keel::sim::Report& report);

class Run : NonMovable {
 public:
  explicit Run(const Plan& plan);

  void add_workload(std::unique_ptr<Workload> workload) {
    workloads_.push_back(std::move(workload));
  }
  /// Plays a round with faults, then one without, and adds the results to `report`.
  void execute(std::uint64_t seed, keel::sim::Report& report);

  [[nodiscard]] const Plan& plan() const noexcept { return plan_; }
  [[nodiscard]] Simulation& simulation() noexcept { return simulation_; }
  [[nodiscard]] Random& random() noexcept { return simulation_.network().random(); }
  [[nodiscard]] TimePoint now() noexcept { return simulation_.network().now(); }
  [[nodiscard]] RequestTracker& requests() noexcept { return requests_; }
  [[nodiscard]] AllowedErrors& allowed() noexcept { return allowed_; }
  /// Each call returns more than the last.
  [[nodiscard]] std::uint64_t tick() noexcept { return ++ticks_; }
  /// Whether random actions are still being taken.
  [[nodiscard]] bool is_active() const noexcept { return is_active_; }
  [[nodiscard]] bool first_round() const noexcept { return first_round_; }

  /// All that have ever lived.
  [[nodiscard]] std::deque<Actor>& actors() noexcept { return actors_; }
  /// The latest on that host, which may be dead.
  [[nodiscard]] Actor& actor_on(HostId host) { return *latest_.at(host); }
  /// Destroys the actor's worker, and starts another on its host a while later.
  void destroy_worker(Actor& actor);

  /// One of the actor's endpoints or peers, and rarely one that has gone.
  [[nodiscard]] std::optional<TargetRef> pick_target(Actor& actor);
  /// Mostly none.
  [[nodiscard]] Deadline pick_deadline();
  /// Mostly a few packets' time, and rarely seconds.
  [[nodiscard]] Duration pick_delay();
  /// Around the eager limit.
  [[nodiscard]] std::size_t pick_size();

  /// Takes a random action that a handler may take.
  void act_in_handler(Actor& actor) { act(actor, true); }
  /// Does so, or more often does not.
  void react(Actor& actor);

  void count_operation() noexcept { ++operations_; }
  void note(const Actor& actor, std::string_view what, const Operation& operation);
  void fail(std::string message);
  /// Returns `condition`.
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
  bool is_active_ = false;
  bool first_round_ = true;
  std::uint64_t ticks_ = 0;
  std::uint64_t operations_ = 0;
  // Down here, so that the workers go before their buffers and handlers.
  Simulation simulation_;
  AllowedErrors allowed_{simulation_.network()};
};

}  // namespace keel::detail::sim
