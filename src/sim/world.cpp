// Passes the public calls of `World` to its `Simulation`.
#include "sim/simulation.hpp"

namespace keel::sim {
namespace {

detail::sim::Simulation& simulation(Stage::Impl& impl) {
  return static_cast<detail::sim::Simulation&>(impl);
}

}  // namespace

World::World(std::uint64_t seed, const Options& options)
    : Stage(std::make_unique<detail::sim::Simulation>(seed, options)) {}

Worker& World::add_worker(std::string_view host, const Settings& settings) {
  return simulation(impl()).add_node(host, settings, {}).worker;
}

void World::spawn(Worker& worker, std::function<void()> task) {
  auto& world = simulation(impl());
  world.spawn(world.node(worker), std::move(task));
}

void World::restart(Worker& worker) {
  auto& world = simulation(impl());
  world.restart(world.node(worker));
}

std::size_t World::add_link(Worker& one, Worker& other) {
  auto& world = simulation(impl());
  return world.add_link(world.node(one), world.node(other));
}

void World::add_rule(Worker& worker, Worker& peer, Rule rule) {
  auto& world = simulation(impl());
  detail::sim::Simulation::add_rule(world.node(worker), world.node(peer), std::move(rule));
}

void World::reset(Worker& one, Worker& other) { reset(one, other, {}); }

void World::reset(Worker& one, Worker& other, const FaultScope& scope) {
  auto& world = simulation(impl());
  world.reset(world.node(one), world.node(other), scope);
}

void World::partition(Worker& one, Worker& other) { partition(one, other, {}); }

void World::partition(Worker& one, Worker& other, const FaultScope& scope) {
  auto& world = simulation(impl());
  world.partition(world.node(one), world.node(other), scope);
}

void World::heal(Worker& one, Worker& other) { heal(one, other, {}); }

void World::heal(Worker& one, Worker& other, const FaultScope& scope) {
  auto& world = simulation(impl());
  world.heal(world.node(one), world.node(other), scope);
}

void World::after(Duration delay, std::function<void()> action) {
  if (!action) throw Exception({Status::invalid_argument, "an action needs a function"});
  simulation(impl()).network().schedule(detail::after(now(), delay), std::move(action));
}

bool World::run() {
  run_for(forever);
  return !simulation(impl()).has_tasks();
}

void World::run_for(Duration duration) {
  simulation(impl()).wait(nullptr, detail::after(now(), duration));
}

bool World::run_until(const std::function<bool()>& condition, Duration limit) {
  if (!condition) throw Exception({Status::invalid_argument, "run_until needs a condition"});
  simulation(impl()).wait(nullptr, detail::after(now(), limit), condition);
  return condition();
}

TimePoint World::now() const { return simulation(impl()).network().now(); }

std::uint64_t World::random(std::uint64_t bound) {
  return simulation(impl()).network().random().below(bound);
}

}  // namespace keel::sim
