// Registers, allocates and deregisters memory, and checks that it is left alone afterwards.
#include "sim/workload/areas.hpp"

#include <algorithm>

namespace keel::detail::sim {
namespace {

// A word's history has room for these, and for its atomics.
constexpr std::size_t most_looks = 24;

}  // namespace

std::vector<Action> Areas::actions() {
  return {{emphasis_, [this](Actor& actor) { create(actor); }},
          {emphasis_,
           [this](Actor& actor) {
             if (Area* area = pick_registered(actor)) deregister(*area);
           }},
          {2 * emphasis_, [this](Actor& actor) { look(actor); }}};
}

Area& Areas::create(Actor& actor) {
  Random& random = run_.random();
  run_.count_operation();
  Area& area = areas_.emplace_back();
  area.owner = &actor;
  area.size_bytes =
      Area::data_offset + run_.plan().options.network.eager_limit_bytes + random.between(1, 200);
  if (random.chance(0.1)) area.rights = static_cast<Rights>(random.below(8));
  // Allocating takes system calls, which cost as much as the rest of a seed.
  if (random.chance(0.005)) {
    area.region = actor
                      .call([&](Worker& worker) {
                        return worker.allocate(area.size_bytes, {.rights = area.rights});
                      })
                      .value();
  } else {
    area.storage = Buffer(area.size_bytes);
    std::ranges::fill(area.storage.whole(), std::byte{});
    area.region = actor
                      .call([&](Worker& worker) {
                        return worker.register_memory(area.storage.whole(), {area.rights});
                      })
                      .value();
  }
  area.memory = actor.worker().memory(area.region).value();
  const auto packed = actor.call([&](Worker& worker) { return worker.pack_key(area.region); });
  area.key = RemoteKey::unpack(packed.value()).value();
  return area;
}

Area* Areas::pick_registered(const Actor& actor) {
  Area* found = nullptr;
  for (Area& area : areas_) {
    if (area.owner != &actor || !area.registered()) continue;
    if (found == nullptr || run_.random().chance(0.3)) found = &area;
  }
  return found;
}

Area* Areas::pick(HostId host) {
  if (!areas_.empty() && run_.random().chance(0.05)) return &run_.random().pick(areas_);
  Actor& owner = run_.actor_on(host);
  if (Area* area = pick_registered(owner)) return area;
  return owner.alive() && !owner.process->paused() ? &create(owner) : nullptr;
}

void Areas::ambush(Area& area) {
  using keel::sim::When;
  if (!area.owner->alive()) return;
  Random& random = run_.random();
  const auto strike = [this, &area, ends_it = random.chance(0.25)] {
    if (!area.owner->alive()) return;
    ends_it ? deregister(area) : look(*area.owner);
  };
  area.owner->process->add_rule(
      {.when = random.pick({When::after_send, When::before_receive, When::after_receive}),
       .packet = random.pick({"data", "data", ""}),
       .nth = random.between(1, 2),
       .then = strike});
}

void Areas::look(const Actor& actor) {
  if (!actor.alive()) return;
  for (Area& area : areas_) {
    if (area.owner == &actor && area.registered() && area.looks < most_looks) model_.look(area);
  }
}

void Areas::deregister(Area& area) {
  if (!area.registered()) return;
  Actor& owner = *area.owner;
  const bool has_worker = owner.process != nullptr;
  run_.count_operation();
  if (Trace* trace = run_.simulation().trace()) trace->mark(owner.host(), "call", "deregister");
  area.ended_turn = run_.turn();
  // What a worker has allocated goes with it.
  if (has_worker || area.storage.size() != 0) model_.look(area);
  if (has_worker &&
      owner.call([&](Worker& worker) { return worker.deregister(area.region); }) != Status::ok) {
    run_.fail(fmt::format("{} could not deregister a region", host_name(owner.host())));
  }
  if (!area.storage.gaps_are_blank()) {
    run_.fail(fmt::format("something wrote beside a region of {}", host_name(owner.host())));
  }
  area.storage.retire();
  area.memory = {};
}

void Areas::audit() {
  model_.credit_closes();
  for (Area& area : areas_) {
    deregister(area);
    if (area.storage.still_poisoned()) continue;
    run_.fail(fmt::format("a region of {} was written after it was deregistered",
                          host_name(area.owner->host())));
  }
  model_.audit();
}

}  // namespace keel::detail::sim
