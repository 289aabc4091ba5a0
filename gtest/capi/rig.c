// Runs the test that the argument names, or all of them.
#include "rig.h"

static struct {
  const char* name;
  void (*body)(void);
} tests[64];
static size_t test_count;

void add_test(const char* name, void (*body)(void)) {
  CHECK(test_count < COUNT(tests));
  tests[test_count].name = name;
  tests[test_count++].body = body;
}

void check_at(const char* file, int line, const char* what, int holds) {
  if (holds) return;
  fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, what, keel_last_error());
  _Exit(1);
}

rig_t start_rig(void) {
  static const keel_setting_t loopback = {"tcp_interfaces", "lo"};
  rig_t rig;
  OK(keel_context_create(
      KEEL_PARAMS(keel_context_params_t, .settings = &loopback, .setting_count = 1), &rig.context));
  OK(keel_worker_create(rig.context, NULL, &rig.client));
  OK(keel_worker_create(
      rig.context, KEEL_PARAMS(keel_worker_params_t, .flags = KEEL_PROGRESS_THREAD), &rig.server));
  OK(keel_address(rig.server, rig.address, sizeof rig.address, &rig.address_size));
  OK(keel_connect_address(rig.client, rig.address, rig.address_size, NULL, &rig.endpoint));
  rig.to_server = keel_endpoint_target(rig.endpoint);
  OK(finish(rig.client, keel_connected(rig.client, rig.to_server, NULL)));
  return rig;
}

// A test may have destroyed any of them.
void stop_rig(const rig_t* rig) {
  keel_worker_destroy(rig->client);
  keel_worker_destroy(rig->server);
  keel_context_destroy(rig->context);
}

keel_status_t finish(keel_worker_t worker, keel_request_t request) {
  return keel_wait(worker, request, PATIENCE_NS, NULL);
}

keel_request_t receive_any(keel_worker_t worker, void* buffer, size_t size) {
  return keel_receive(worker, keel_any_target(), 0, 0, buffer, size, NULL);
}

keel_key_t unpack_context_key(keel_context_t context, keel_region_t region) {
  char packed[512];
  size_t size;
  keel_key_t key;
  OK(keel_context_pack_key(context, region, packed, sizeof packed, &size));
  OK(keel_unpack_key(packed, size, &key));
  return key;
}

static int is_set(void* count) { return *(int*)count; }

void await_count(keel_worker_t worker, int* count) {
  OK(keel_wait_until(worker, is_set, count, PATIENCE_NS));
}

int main(int argc, char** argv) {
  int ran = 0;
  for (size_t index = 0; index < test_count; ++index) {
    if (argc > 1 && strcmp(argv[1], tests[index].name) != 0) continue;
    tests[index].body();
    ++ran;
  }
  CHECK(ran > 0);
  return 0;
}
