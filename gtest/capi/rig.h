// What the C tests share: a way to name tests, checks, and two connected workers.
#ifndef KEEL_TEST_RIG_H
#define KEEL_TEST_RIG_H

#include <keel/sim.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SECOND_NS INT64_C(1000000000)
#define PATIENCE_NS (60 * SECOND_NS)
#define COUNT(array) (sizeof(array) / sizeof *(array))

void add_test(const char* name, void (*body)(void));
#define TEST(name)                                                                     \
  static void name(void);                                                              \
  __attribute__((constructor)) static void add_##name(void) { add_test(#name, name); } \
  static void name(void)

void check_at(const char* file, int line, const char* what, int holds);
#define CHECK(condition) check_at(__FILE__, __LINE__, #condition, (condition) != 0)
#define OK(call) CHECK((call) == KEEL_OK)

/// The server has a progress thread, so that a test can wait on either side alone.
typedef struct rig {
  keel_context_t context;
  keel_worker_t client;
  keel_worker_t server;
  keel_endpoint_t endpoint;
  keel_target_t to_server;
  char address[1024];
  size_t address_size;
} rig_t;

rig_t start_rig(void);
void stop_rig(const rig_t* rig);

keel_status_t finish(keel_worker_t worker, keel_request_t request);
keel_request_t receive_any(keel_worker_t worker, void* buffer, size_t size);
keel_key_t unpack_context_key(keel_context_t context, keel_region_t region);
/// Drives the worker until `*count` is not zero.
void await_count(keel_worker_t worker, int* count);

#endif
