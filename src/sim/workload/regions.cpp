// Registers, allocates and deregisters memory, and checks that it is left alone afterwards.
#include "sim/workload/regions.hpp"

#include <algorithm>

#include "mem/key.hpp"

namespace keel::detail::sim {
namespace {

// A word's history holds fewer than 64 events: these reads, and the word's atomics.
constexpr std::size_t max_local_reads = 24;

// Makes `call` on the worker or the context that the region belongs to.
auto call_owner(const RegionRecord& region, auto call) {
  return region.owner->call([&](Worker& worker) {
    if (!region.is_of_context) return call(worker);
    const Context context = worker.context().value();
    return call(context);
  });
}

}  // namespace

std::vector<Action> RegionWorkload::actions() {
  return {{weight_factor_, [this](Actor& actor) { create(actor); }},
          {weight_factor_,
           [this](Actor& actor) {
             if (RegionRecord* region = pick_registered(actor)) deregister(*region);
           }},
          {2 * weight_factor_, [this](Actor& actor) { local_read(actor); }}};
}

RegionRecord& RegionWorkload::create(Actor& actor) {
  Random& random = run_.random();
  run_.count_operation();
  RegionRecord& region = regions_.emplace_back();
  region.owner = &actor;
  region.size_bytes =
      data_offset + run_.plan().options.network.eager_limit_bytes + random.between(1, 200);
  if (random.chance(0.1)) region.rights = static_cast<Rights>(random.below(8));
  // `allocate` is rare, because its system calls cost as much as the rest of a seed.
  const bool is_allocated = random.chance(0.005);
  if (!is_allocated) {
    region.storage = Buffer(region.size_bytes);
    std::ranges::fill(region.storage.whole(), std::byte{});
  }
  region.is_of_context = random.chance(0.4);
  const Result<Region> handle = call_owner(region, [&](auto& owner) {
    return is_allocated ? owner.allocate(region.size_bytes, {.rights = region.rights})
                        : owner.register_memory(region.storage.whole(), {region.rights});
  });
  region.handle = handle.value();
  region.memory =
      call_owner(region, [&](auto& owner) { return owner.memory(region.handle); }).value();
  const auto packed =
      call_owner(region, [&](auto& owner) { return owner.pack_key(region.handle); });
  region.key = RemoteKey::unpack(packed.value()).value();
  return region;
}

RegionRecord* RegionWorkload::pick_registered(const Actor& actor) {
  RegionRecord* found = nullptr;
  for (RegionRecord& region : regions_) {
    if (region.owner != &actor || !region.registered()) continue;
    if (found == nullptr || run_.random().chance(0.3)) found = &region;
  }
  return found;
}

RegionRecord* RegionWorkload::pick(HostId host) {
  if (!regions_.empty() && run_.random().chance(0.05)) return &run_.random().pick(regions_);
  Actor& owner = run_.actor_on(host);
  if (RegionRecord* region = pick_registered(owner)) return region;
  return owner.can_run() ? &create(owner) : nullptr;
}

RegionRecord* RegionWorkload::pick_among_several(HostId host) {
  Actor& owner = run_.actor_on(host);
  const auto count = std::ranges::count_if(regions_, [&](const RegionRecord& region) {
    return region.owner == &owner && region.registered();
  });
  return count < 2 && owner.can_run() && run_.random().chance(0.5) ? &create(owner) : pick(host);
}

RemoteKey RegionWorkload::key_for(const RmaAccess& access, const RegionRecord& region) {
  if (access.is_valid() || run_.random().chance(0.5)) return region.key;
  KeyFields fields = KeyAccess::fields(region.key);
  fields.rights = Rights::all;
  fields.size_bytes *= 2;
  return KeyAccess::make(fields);
}

void RegionWorkload::race_with_owner(RegionRecord& region) {
  using keel::sim::When;
  if (!region.owner->alive()) return;
  Random& random = run_.random();
  const auto act = [this, &region, ends_it = random.chance(0.25)] {
    if (!region.owner->alive()) return;
    ends_it ? deregister(region) : local_read(*region.owner);
  };
  region.owner->process->add_rule(
      {.when = random.pick({When::after_send, When::before_receive, When::after_receive}),
       .packet = random.pick({"data", "data", ""}),
       .nth = random.between(1, 2),
       .then = act});
}

void RegionWorkload::local_read(const Actor& actor) {
  if (!actor.alive()) return;
  for (RegionRecord& region : regions_) {
    if (region.owner == &actor && region.registered() && region.local_reads < max_local_reads)
      model_.local_read(region);
  }
}

void RegionWorkload::deregister(RegionRecord& region) {
  if (!region.registered()) return;
  Actor& owner = *region.owner;
  const bool has_worker = owner.process != nullptr;
  run_.count_operation();
  run_.note(owner, "deregister");
  region.ended_tick = run_.tick();
  // Memory from `allocate` is freed with its worker, and cannot be read after that.
  if (has_worker || region.storage.size() != 0) model_.local_read(region);
  const auto call = [&](auto& holder) { return holder.deregister(region.handle); };
  run_.expect(!has_worker || call_owner(region, call) == Status::ok,
              "{} could not deregister a region", owner.name());
  run_.expect(region.storage.gaps_are_blank(), "something wrote beside a region of {}",
              owner.name());
  region.storage.retire();
  region.memory = {};
}

void RegionWorkload::verify() {
  model_.confirm_by_closes();
  for (RegionRecord& region : regions_) {
    deregister(region);
    run_.expect(region.storage.still_poisoned(),
                "a region of {} was written after it was deregistered", region.owner->name());
  }
  model_.verify(regions_);
}

}  // namespace keel::detail::sim
