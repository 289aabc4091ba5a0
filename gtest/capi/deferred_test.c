// Listeners whose clients are answered later.
#include "rig.h"

typedef struct applied {
  int count;
  keel_connection_request_t request;
  keel_target_t to_server;
} applied_t;

static int answer_later(const keel_applicant_t* applicant, void* user) {
  applied_t* applied = user;
  CHECK(applicant->struct_size == sizeof *applicant && applicant->endpoint.id == 0);
  CHECK(strcmp(applicant->greeting, "hello") == 0);
  applied->request = applicant->request;
  return ++applied->count;
}

// Has the rig's client ask a new worker's listener, and then destroys that worker.
static applied_t apply(const rig_t* rig) {
  applied_t applied = {0};
  keel_worker_t listening;
  keel_listener_t listener;
  keel_endpoint_t endpoint;
  uint16_t port;
  char where[32];
  OK(keel_worker_create(rig->context, NULL, &listening));
  OK(keel_listen(listening, "127.0.0.1:0",
                 KEEL_PARAMS(keel_listen_params_t, .handler = answer_later, .user = &applied,
                             .flags = KEEL_DEFERRED),
                 &listener));
  OK(keel_listener_port(listening, listener, &port));
  snprintf(where, sizeof where, "127.0.0.1:%d", port);
  OK(keel_connect(rig->client, where,
                  KEEL_PARAMS(keel_connect_params_t, .greeting = "hello", .greeting_size = 6),
                  &endpoint));
  applied.to_server = keel_endpoint_target(endpoint);
  while (applied.count == 0) {
    OK(keel_progress(rig->client, NULL));
    OK(keel_progress(listening, NULL));
  }
  OK(keel_worker_destroy(listening));
  return applied;
}

TEST(AnotherWorkerAcceptsADeferredClientWithAReply) {
  const rig_t rig = start_rig();
  const applied_t applied = apply(&rig);
  keel_endpoint_t endpoint, twice;
  char text[8];
  size_t size;
  OK(keel_accept(rig.server, applied.request, "welcome", 8, &endpoint));
  CHECK(keel_accept(rig.server, applied.request, NULL, 0, &twice) == KEEL_INVALID_ARGUMENT);
  const keel_request_t sent =
      keel_send(rig.server, keel_endpoint_target(endpoint), 1, "first", 6, NULL);
  OK(finish(rig.client,
            keel_receive(rig.client, applied.to_server, 0, 0, text, sizeof text, NULL)));
  OK(finish(rig.server, sent));
  CHECK(strcmp(text, "first") == 0);
  CHECK(keel_endpoint_reply(rig.client, applied.to_server, text, 7, &size) == KEEL_TRUNCATED);
  OK(keel_endpoint_reply(rig.client, applied.to_server, text, sizeof text, &size));
  CHECK(size == 8 && strcmp(text, "welcome") == 0);
  stop_rig(&rig);
}

TEST(ARejectedClientLearnsTheReason) {
  const rig_t rig = start_rig();
  const applied_t applied = apply(&rig);
  keel_endpoint_info_t info = {.struct_size = sizeof info};
  OK(keel_reject(rig.server, applied.request, "the job is full"));
  CHECK(finish(rig.client, keel_connected(rig.client, applied.to_server, NULL)) == KEEL_REJECTED);
  OK(keel_endpoint_info(rig.client, applied.to_server, &info));
  CHECK(strstr(info.error_message, "the job is full"));
  stop_rig(&rig);
}

TEST(ADeferredListenerNeedsAHandler) {
  const rig_t rig = start_rig();
  keel_listener_t listener;
  CHECK(keel_listen(rig.client, "127.0.0.1:0",
                    KEEL_PARAMS(keel_listen_params_t, .flags = KEEL_DEFERRED),
                    &listener) == KEEL_INVALID_ARGUMENT);
  stop_rig(&rig);
}
