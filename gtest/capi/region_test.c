// Regions of a context, allocation at an address, and mappings of a peer's region.
#define _DEFAULT_SOURCE  // NOLINT(bugprone-reserved-identifier): for MAP_ANONYMOUS
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rig.h"

static keel_target_t connect_to(keel_worker_t client, keel_worker_t server) {
  char address[1024];
  size_t size;
  keel_endpoint_t endpoint;
  OK(keel_address(server, address, sizeof address, &size));
  OK(keel_connect_address(client, address, size, NULL, &endpoint));
  return keel_endpoint_target(endpoint);
}

TEST(OneKeyOfAContextServesAllItsWorkersUntilItIsDeregistered) {
  const rig_t rig = start_rig();
  char memory[8] = "";
  keel_region_t region;
  keel_worker_t later;
  OK(keel_context_register_memory(rig.context, memory, sizeof memory, NULL, &region));
  const keel_key_t key = unpack_context_key(rig.context, region);
  OK(keel_worker_create(rig.context,
                        KEEL_PARAMS(keel_worker_params_t, .flags = KEEL_PROGRESS_THREAD), &later));
  const keel_target_t to_later = connect_to(rig.client, later);
  OK(finish(rig.client, keel_put(rig.client, rig.to_server, &key, 0, "one", 3, NULL)));
  OK(finish(rig.client, keel_put(rig.client, to_later, &key, 3, "two", 4, NULL)));
  OK(finish(rig.client, keel_flush(rig.client, keel_any_target(), NULL)));
  OK(keel_context_deregister(rig.context, region));
  CHECK(strcmp(memory, "onetwo") == 0);
  CHECK(finish(rig.client, keel_get(rig.client, to_later, &key, 0, memory, 3, NULL)) ==
        KEEL_INVALID_KEY);
  OK(keel_worker_destroy(later));
  stop_rig(&rig);
}

TEST(AWorkerGivesAHandleToItsContextAfterTheFirstHasGone) {
  const rig_t rig = start_rig();
  keel_region_t region;
  keel_context_t again;
  void* memory;
  size_t size;
  OK(keel_context_allocate(rig.context, 100, NULL, &region));
  OK(keel_context_destroy(rig.context));
  OK(keel_worker_context(rig.client, &again));
  OK(keel_context_region_memory(again, region, &memory, &size));
  CHECK(memory != NULL && size == 100);
  OK(keel_context_destroy(again));
  stop_rig(&rig);
}

TEST(AnAllocationTakesAnAddressThatIsInUseOnlyIfItMayReplace) {
  const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
  char* const address =
      mmap(NULL, page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(address != MAP_FAILED);
  const rig_t rig = start_rig();
  keel_region_params_t params = {.struct_size = sizeof params, .address = address};
  keel_region_t region;
  void* memory;
  size_t size;
  *address = 1;
  CHECK(keel_allocate(rig.client, page_bytes, &params, &region) == KEEL_INVALID_ARGUMENT);
  CHECK(strstr(keel_last_error(), "in use") && *address == 1);
  CHECK(keel_register_memory(rig.client, address, 8, &params, &region) == KEEL_INVALID_ARGUMENT);
  params.flags = KEEL_REPLACE;
  OK(keel_allocate(rig.client, page_bytes, &params, &region));
  OK(keel_region_memory(rig.client, region, &memory, &size));
  CHECK(memory == address && *address == 0);
  params.address = NULL;
  CHECK(keel_allocate(rig.client, page_bytes, &params, &region) == KEEL_INVALID_ARGUMENT);
  stop_rig(&rig);
}

TEST(StructsOfTheFirstReleaseStillAllocateAndListen) {
  const rig_t rig = start_rig();
  keel_region_t region;
  keel_listener_t listener;
  // The appended fields lie beyond `struct_size`, and each would be refused if it were read.
  const keel_region_params_t placed = {.struct_size = offsetof(keel_region_params_t, address),
                                       .address = &region};
  const keel_listen_params_t deferred = {.struct_size = offsetof(keel_listen_params_t, flags),
                                         .flags = KEEL_DEFERRED};
  OK(keel_allocate(rig.client, 8, &placed, &region));
  OK(keel_listen(rig.client, "127.0.0.1:0", &deferred, &listener));
  stop_rig(&rig);
}

TEST(AMappingSharesThePeersRegionAndOutlivesIt) {
  const rig_t rig = start_rig();
  keel_region_t region, registered;
  keel_mapping_t mapping, none;
  void *theirs, *ours;
  size_t size;
  OK(keel_context_allocate(rig.context, 100, NULL, &region));
  OK(keel_context_region_memory(rig.context, region, &theirs, &size));
  keel_key_t key = unpack_context_key(rig.context, region);
  OK(keel_map(rig.client, rig.to_server, &key, &mapping));
  OK(keel_mapping_memory(mapping, &ours, &size));
  CHECK(size == 100 && ours != theirs);
  memcpy(ours, "stored", 7);
  CHECK(strcmp(theirs, "stored") == 0);

  OK(keel_context_deregister(rig.context, region));
  CHECK(keel_map(rig.client, rig.to_server, &key, &none) == KEEL_INVALID_KEY);
  OK(keel_context_register_memory(rig.context, &size, sizeof size, NULL, &registered));
  key = unpack_context_key(rig.context, registered);
  CHECK(keel_map(rig.client, rig.to_server, &key, &none) == KEEL_UNREACHABLE && none.id == 0);
  stop_rig(&rig);
  memset(ours, 1, 100);
  OK(keel_unmap(mapping));
}
