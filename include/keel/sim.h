// The simulator for C: ordinary workers on a simulated network, with a virtual clock, one seed, and
// faults on demand. Tasks, rules, links, traces and the network's options are in keel/sim.hpp.
#ifndef KEEL_SIM_H
#define KEEL_SIM_H

#include "keel/keel.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(readability-identifier-naming, modernize-*): this is C

/// Simulated hosts with one worker each, for one thread at a time.
typedef struct keel_world {
  uint64_t id;
} keel_world_t;

/// The settings in `params` are for every worker. The `KEEL_*` variables are ignored.
KEEL_C_API keel_status_t keel_world_create(uint64_t seed, const keel_context_params_t* params,
                                           keel_world_t* world);
/// Destroys its workers, and runs none of their handlers. A handler cannot call it.
KEEL_C_API keel_status_t keel_world_destroy(keel_world_t world);
/// Others reach its listeners at "host:port". The world owns it.
KEEL_C_API keel_status_t keel_world_add_worker(keel_world_t world, const char* host,
                                               const keel_context_params_t* params,
                                               keel_worker_t* worker);
/// Drives every worker for that long, or with `KEEL_FOREVER` until nothing more can happen. Time
/// also passes in any worker's waits.
KEEL_C_API keel_status_t keel_world_run(keel_world_t world, int64_t duration_ns);

/// Cuts the worker off for good, with no word to its peers.
KEEL_C_API keel_status_t keel_world_crash(keel_world_t world, keel_worker_t worker);
/// Crashes it, and puts a new one behind its handle: same host and ports, another address.
KEEL_C_API keel_status_t keel_world_restart(keel_world_t world, keel_worker_t worker);
/// The worker neither sends nor receives for that long.
KEEL_C_API keel_status_t keel_world_pause(keel_world_t world, keel_worker_t worker,
                                          int64_t duration_ns);
/// Breaks every connection between the two.
KEEL_C_API keel_status_t keel_world_reset(keel_world_t world, keel_worker_t one,
                                          keel_worker_t other);
/// Stops all traffic between the two, until they are healed.
KEEL_C_API keel_status_t keel_world_partition(keel_world_t world, keel_worker_t one,
                                              keel_worker_t other);
KEEL_C_API keel_status_t keel_world_heal(keel_world_t world, keel_worker_t one,
                                         keel_worker_t other);

// NOLINTEND(readability-identifier-naming, modernize-*)
#ifdef __cplusplus
}
#endif

#endif
