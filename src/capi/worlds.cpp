// The C API: the simulator.
#include <vector>

#include "capi/values.hpp"
#include "keel/sim.h"
#include "keel/sim.hpp"

namespace keel::capi {
namespace {

struct OwnedWorld {
  OwnedWorld(std::uint64_t seed, Settings all) : world(seed, {.settings = std::move(all)}) {}

  sim::World world;
  std::vector<std::uint64_t> worker_ids;
};

HandleTable<OwnedWorld> worlds;

OwnedWorld& owned(keel_world_t handle) {
  return need(worlds.find(handle.id), "the world is null, or has been destroyed");
}

}  // namespace

extern "C" {

KEEL_C_API keel_status_t keel_world_create(uint64_t seed, const keel_context_params_t* params,
                                           keel_world_t* world) {
  return guard_result(__func__, world, [&] { return worlds.emplace(seed, settings_of(params)); });
}

KEEL_C_API keel_status_t keel_world_destroy(keel_world_t world) {
  return guard(__func__, [&] {
    const OwnedWorld* object = &owned(world);
    if (callbacks_running != 0) refuse("a handler cannot destroy a world");
    for (const std::uint64_t id : object->worker_ids) workers.remove(id);
    worlds.remove(world.id);
    delete object;
  });
}

KEEL_C_API keel_status_t keel_world_add_worker(keel_world_t world, const char* host,
                                               const keel_context_params_t* params,
                                               keel_worker_t* worker) {
  return guard(__func__, [&] {
    keel_worker_t& result = output(worker);
    OwnedWorld& own = owned(world);
    own.worker_ids.reserve(own.worker_ids.size() + 1);
    result.id = workers.add(&own.world.add_worker(text(host), settings_of(params)), false);
    own.worker_ids.push_back(result.id);
  });
}

KEEL_C_API keel_status_t keel_world_run(keel_world_t world, int64_t duration_ns) {
  return guard(__func__, [&] {
    if (duration_ns != KEEL_FOREVER) return owned(world).world.run_for(Duration(duration_ns));
    owned(world).world.run();
  });
}

KEEL_C_API keel_status_t keel_world_crash(keel_world_t world, keel_worker_t worker) {
  return guard(__func__, [&] { owned(world).world.crash(from_c(worker)); });
}

KEEL_C_API keel_status_t keel_world_restart(keel_world_t world, keel_worker_t worker) {
  return guard(__func__, [&] { owned(world).world.restart(from_c(worker)); });
}

KEEL_C_API keel_status_t keel_world_pause(keel_world_t world, keel_worker_t worker,
                                          int64_t duration_ns) {
  return guard(__func__, [&] { owned(world).world.pause(from_c(worker), Duration(duration_ns)); });
}

KEEL_C_API keel_status_t keel_world_reset(keel_world_t world, keel_worker_t one,
                                          keel_worker_t other) {
  return guard(__func__, [&] { owned(world).world.reset(from_c(one), from_c(other)); });
}

KEEL_C_API keel_status_t keel_world_partition(keel_world_t world, keel_worker_t one,
                                              keel_worker_t other) {
  return guard(__func__, [&] { owned(world).world.partition(from_c(one), from_c(other)); });
}

KEEL_C_API keel_status_t keel_world_heal(keel_world_t world, keel_worker_t one,
                                         keel_worker_t other) {
  return guard(__func__, [&] { owned(world).world.heal(from_c(one), from_c(other)); });
}

}  // extern "C"
}  // namespace keel::capi
