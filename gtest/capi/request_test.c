// The completion queue, giving a request up, and waits that a signal ends.
#include <signal.h>

#include "rig.h"

TEST(TheCompletionQueueReportsEachOutcomeOnceWithItsWord) {
  const rig_t rig = start_rig();
  keel_queued_completion_t entries[100];
  size_t count;
  const keel_request_t later = receive_any(rig.server, NULL, 0);
  OK(keel_queue_completion(rig.server, later, UINT64_MAX));
  CHECK(keel_wait_completions(rig.server, entries, 100, 0, &count) == KEEL_TIMED_OUT && count == 0);
  CHECK(keel_wait_completions(rig.server, entries, 0, 0, &count) == KEEL_INVALID_ARGUMENT);

  for (uint64_t tag = 7; tag < 107; ++tag) {
    const keel_request_t sent = keel_send(rig.client, rig.to_server, tag, NULL, 0, NULL);
    OK(keel_queue_completion(rig.client, sent, tag));
  }
  OK(finish(rig.client, keel_flush(rig.client, rig.to_server,
                                   KEEL_PARAMS(keel_op_params_t, .flags = KEEL_MESSAGES_ARRIVED))));
  OK(keel_wait_completions(rig.client, entries, 100, PATIENCE_NS, &count));
  CHECK(count == 64);
  OK(keel_take_completions(rig.client, entries + 64, 33, &count));
  CHECK(count == 33);
  OK(keel_take_completions(rig.client, entries + 97, 3, &count));
  CHECK(count == 3);
  for (size_t at = 0; at < 100; ++at)
    CHECK(entries[at].user == at + 7 && entries[at].outcome.status == KEEL_OK);
  OK(keel_take_completions(rig.client, entries, 100, &count));
  CHECK(count == 0);

  OK(keel_wait_completions(rig.server, entries, 100, PATIENCE_NS, &count));
  CHECK(count == 1 && entries->user == UINT64_MAX && entries->outcome.message.tag == 7);
  CHECK(keel_test(rig.server, later, NULL) == KEEL_INVALID_ARGUMENT);
  stop_rig(&rig);
}

TEST(AReleasedRequestIsFreedWhenItExpires) {
  const rig_t rig = start_rig();
  uint64_t failures, requests;
  const keel_request_t kept = receive_any(rig.client, NULL, 0);
  const keel_request_t released = receive_any(rig.client, NULL, 0);
  OK(keel_release(rig.client, released));
  OK(keel_expire(rig.client, released));
  OK(keel_expire(rig.client, kept));
  CHECK(finish(rig.client, kept) == KEEL_TIMED_OUT);
  OK(keel_progress(rig.client, NULL));
  OK(keel_counter(rig.client, "released_failures", &failures));
  OK(keel_counter(rig.client, "requests", &requests));
  CHECK(failures == 1 && requests == 0);
  stop_rig(&rig);
}

static void ignore_signal(int number) { (void)number; }

// A wait blocks signals while it runs a handler, so this one comes inside the wait.
static void raise_signal(const keel_completion_t* completion, void* user) {
  (void)completion, (void)user;
  CHECK(raise(SIGINT) == 0);
}

static void signal_the_next_wait(keel_worker_t worker) {
  CHECK(signal(SIGINT, ignore_signal) != SIG_ERR);
  OK(keel_on_complete(worker, keel_flush(worker, keel_any_target(), NULL), raise_signal, NULL));
}

TEST(ASignalEndsTheWaitsOfAnInterruptibleWorker) {
  keel_context_t context;
  keel_worker_t worker;
  keel_queued_completion_t entry;
  size_t count;
  OK(keel_context_create(NULL, &context));
  OK(keel_worker_create(context, KEEL_PARAMS(keel_worker_params_t, .flags = KEEL_INTERRUPTIBLE),
                        &worker));
  signal_the_next_wait(worker);
  CHECK(keel_wait(worker, receive_any(worker, NULL, 0), PATIENCE_NS, &entry.outcome) ==
        KEEL_PENDING);
  CHECK(entry.outcome.cause == KEEL_INTERRUPTED);
  signal_the_next_wait(worker);
  CHECK(keel_wait_completions(worker, &entry, 1, PATIENCE_NS, &count) == KEEL_INTERRUPTED);
  CHECK(strcmp(keel_status_name(KEEL_INTERRUPTED), "interrupted") == 0);
  CHECK(strstr(keel_status_message(KEEL_INTERRUPTED), "signal"));
  OK(keel_worker_destroy(worker));
  OK(keel_context_destroy(context));
}
