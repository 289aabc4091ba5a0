// Two processes: the child sends a tagged message, and the parent prints it.
#include <keel/keel.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(keel_status_t status) {
  if (status == KEEL_OK) return;
  fprintf(stderr, "%s\n", keel_last_error());
  exit(1);
}

static void greet(keel_context_t context, const char* where) {
  static const char text[] = "Hello from C";
  keel_worker_t worker;
  keel_endpoint_t endpoint;
  check(keel_worker_create(context, NULL, &worker));
  check(keel_connect(worker, where, NULL, &endpoint));
  const keel_target_t server = keel_endpoint_target(endpoint);
  const keel_request_t sent = keel_send(worker, server, /*tag=*/7, text, sizeof text, NULL);
  check(keel_wait(worker, sent, KEEL_FOREVER, NULL));
  check(keel_wait(worker, keel_close(worker, server, NULL), KEEL_FOREVER, NULL));
  check(keel_worker_destroy(worker));
}

int main(void) {
  keel_context_t context;
  keel_worker_t worker;
  keel_listener_t listener;
  uint16_t port;
  char where[32];
  check(keel_context_create(NULL, &context));
  check(keel_worker_create(context, NULL, &worker));
  check(keel_listen(worker, "127.0.0.1:0", NULL, &listener));
  check(keel_listener_port(worker, listener, &port));
  snprintf(where, sizeof where, "127.0.0.1:%d", port);

  if (fork() == 0) {
    greet(context, where);
    _exit(0);
  }

  char buffer[64];
  int64_t now;
  keel_completion_t got;
  check(keel_now(worker, &now));
  const keel_request_t request =
      keel_receive(worker, keel_any_target(), /*tag=*/7, KEEL_EXACT_TAG, buffer, sizeof buffer,
                   KEEL_PARAMS(keel_op_params_t, .deadline_ns = now + 10000000000));
  check(keel_wait(worker, request, KEEL_FOREVER, &got));
  printf("%.*s\n", (int)got.message.length, buffer);
  keel_wait(worker, keel_close(worker, keel_endpoint_target(got.message.source), NULL),
            KEEL_FOREVER, NULL);
  wait(NULL);
  check(keel_worker_destroy(worker));
  check(keel_context_destroy(context));
  return 0;
}
