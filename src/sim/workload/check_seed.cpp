// Turns a seed into a plan, and runs it.
#include <fcntl.h>

#include "base/descriptor.hpp"
#include "sim/workload/fairness.hpp"
#include "sim/workload/message_tracker.hpp"
#include "sim/workload/regions.hpp"
#include "sim/workload/run.hpp"
#include "sim/workload/streams.hpp"

namespace keel::detail::sim {
namespace {

using std::chrono::microseconds;

keel::sim::NetworkOptions plan_network(Random& random) {
  keel::sim::NetworkOptions network;
  network.max_delay = microseconds(random.pick({2, 20, 200}));
  network.stall_chance = random.pick({0.0, 0.0, 0.01, 0.1});
  network.max_stall = microseconds(random.pick({500, 300'000}));
  network.window_bytes = random.pick<std::size_t>({32, 200, 4096, 4096});
  network.busy_chance = random.pick({0.0, 0.05, 0.4});
  network.split_chance = random.pick({0.0, 0.3, 0.7});
  network.readable_chance = random.pick({0.0, 0.5, 1.0});
  network.refused_read_chance = random.pick({0.0, 0.3});
  network.replay_chance = random.pick({0.0, 0.05, 0.3});
  network.eager_limit_bytes = random.pick<std::size_t>({0, 16, 64, 64, 100});
  network.many_routes = random.chance(0.3);
  return network;
}

Plan make_plan(Random& random) {
  Plan plan;
  plan.world_seed = random.next();
  plan.options.network = plan_network(random);
  plan.hosts = random.pick<std::size_t>({2, 2, 2, 2, 3, 3, 4, random.between(5, max_hosts)});
  plan.links = random.pick<std::size_t>({1, 1, 2, 2, 3});
  plan.reconnects = random.chance(0.8);
  plan.has_nat = random.chance(0.15);
  plan.progress_timeout = random.chance(0.1);
  plan.few_messages = random.chance(0.03);
  plan.few_connections = random.chance(0.05);
  // Otherwise an early REQUEST would very seldom meet an acceptor that is full.
  plan.options.network.many_routes |= plan.few_connections && random.chance(0.4);
  plan.short_of_memory = random.chance(0.25);
  plan.defers = random.chance(0.25);

  Settings& settings = plan.options.settings;
  settings = {{"log_level", "off"},
              {"peer_timeout", "3s"},
              {"handshake_timeout", "4s"},
              {"reconnect", plan.reconnects ? "on" : "off"},
              {"replay_bytes", random.pick({"0", "16KiB", "256MiB", "256MiB"})},
              {"shm_cross_memory", random.pick({"always", "auto"})},
              {"unexpected_bytes", random.pick({"0", "1KiB", "4KiB", "16KiB", "256MiB"})}};
  // The short timeout is for a network without stalls, a few of which would add up to it.
  if (plan.progress_timeout)
    settings.push_back({"progress_timeout", plan.options.network.stall_chance == 0 ? "1s" : "4s"});
  if (plan.few_messages) settings.push_back({"unexpected_messages", "4"});
  if (plan.few_connections) settings.push_back({"pending_connections", "2"});
  return plan;
}

void add_workloads(Run& run) {
  auto messages = std::make_unique<MessageTracker>(run);
  add_connections(run);
  add_faults(run);
  add_tags(run, *messages);
  add_active(run, *messages);
  auto streams = std::make_unique<StreamWorkload>(run);
  auto regions = std::make_unique<RegionWorkload>(run);
  add_rma(run, *regions);
  add_batches(run, *regions);
  add_message_flushes(run, *messages, *streams, *regions);
  run.add(std::move(messages));
  run.add(std::move(streams));
  run.add(std::move(regions));
}

// Keel's table of descriptors is per process, and never shrinks. If a worker's allocation grew it,
// which of the worker's allocations fails would depend on the seeds that had run before.
void grow_descriptor_table() {
  constexpr int high_number = 200;
  const auto root = Descriptor::open([] { return ::open("/", O_PATH | O_CLOEXEC); });
  (void)Descriptor::open([&] { return fcntl(root.get(), F_DUPFD_CLOEXEC, high_number); });
}

void run_fairness(std::uint64_t seed, Random& random, keel::sim::Report& report,
                  std::ostream* trace) {
  const bool is_about_credit = random.chance(0.25);
  keel::sim::Options options{plan_network(random), {{"log_level", "off"}}, trace};
  if (random.chance(0.2)) options.settings.push_back({"reconnect", "off"});
  // Fairness is measured in operations, and any number can complete while a reply is stalled.
  options.network.stall_chance = 0;
  options.network.window_bytes = random.pick<std::size_t>({32, 200, 1024});
  options.network.eager_limit_bytes = is_about_credit ? 4096 : 64;
  if (is_about_credit) {
    options.network.window_bytes = 65536;
    options.settings.push_back({"unexpected_bytes", random.pick({"256KiB", "1MiB"})});
  }
  Simulation simulation(random.next(), options);
  auto* check = is_about_credit ? check_credit_fairness : check_lane_fairness;
  if (random.chance(0.02)) check = check_back_pressure;  // it takes thousands of messages
  const auto violation = check(simulation, report.operations);
  if (violation) report.violations.push_back({seed, *violation});
  add_totals(simulation, report);
}

}  // namespace
}  // namespace keel::detail::sim

void keel::sim::check_seed(std::uint64_t seed, Report& report, std::ostream* trace) {
  detail::sim::Random random(seed);
  if (random.chance(0.04)) return detail::sim::run_fairness(seed, random, report, trace);
  detail::sim::Plan plan = detail::sim::make_plan(random);
  plan.options.trace = trace;
  if (plan.short_of_memory) detail::sim::grow_descriptor_table();
  detail::sim::Run run(plan);
  if (plan.few_connections || random.chance(0.5)) run.simulation().network().enable_upgrades();
  if (plan.has_nat) run.simulation().network().enable_nat();
  detail::sim::add_workloads(run);
  run.execute(seed, report);
}
