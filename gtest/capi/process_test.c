// The C API among threads and forks.
#include <poll.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

typedef struct waiter {
  keel_worker_t worker;
  pthread_t thread;
  int checks;
  int released;
  int handled;
  keel_status_t status;
} waiter_t;

static void await_at_least(const int* count, int least) {
  while (__atomic_load_n(count, __ATOMIC_SEQ_CST) < least) poll(NULL, 0, 1);
}

static int is_released(void* user) {
  waiter_t* waiter = user;
  __atomic_add_fetch(&waiter->checks, 1, __ATOMIC_SEQ_CST);
  return __atomic_load_n(&waiter->released, __ATOMIC_SEQ_CST);
}

static void* wait_for_release(void* user) {
  waiter_t* waiter = user;
  waiter->status = keel_wait_until(waiter->worker, is_released, waiter, PATIENCE_NS);
  return NULL;
}

static void start_waiter(waiter_t* waiter, keel_context_t context, uint64_t flags) {
  OK(keel_worker_create(context, KEEL_PARAMS(keel_worker_params_t, .flags = flags),
                        &waiter->worker));
  CHECK(pthread_create(&waiter->thread, NULL, wait_for_release, waiter) == 0);
  await_at_least(&waiter->checks, 2);
}

TEST(ACancelDoesNotEndAThreadInsideAWait) {
  const rig_t rig = start_rig();
  waiter_t waiter = {.status = KEEL_PENDING};
  start_waiter(&waiter, rig.context, 0);
  CHECK(pthread_cancel(waiter.thread) == 0);
  // Each wake sends the thread through system calls at which a cancel would act.
  for (int round = 0; round < 20; ++round) {
    OK(keel_wake(waiter.worker));
    poll(NULL, 0, 1);
  }
  __atomic_store_n(&waiter.released, 1, __ATOMIC_SEQ_CST);
  OK(keel_wake(waiter.worker));
  CHECK(pthread_join(waiter.thread, NULL) == 0);
  OK(waiter.status);
  OK(keel_worker_destroy(waiter.worker));
  stop_rig(&rig);
}

static void dawdle(const keel_completion_t* completion, void* user) {
  waiter_t* waiter = user;
  (void)completion;
  __atomic_store_n(&waiter->handled, 1, __ATOMIC_SEQ_CST);
  poll(NULL, 0, 20);
  __atomic_store_n(&waiter->handled, 2, __ATOMIC_SEQ_CST);
}

TEST(DestroyingAWorkerAwaitsAnotherThreadsHandlerAndEndsItsWait) {
  const rig_t rig = start_rig();
  waiter_t waiter = {.status = KEEL_PENDING};
  start_waiter(&waiter, rig.context, KEEL_THREAD_SAFE);
  const keel_request_t request = receive_any(waiter.worker, NULL, 0);
  OK(keel_on_complete(waiter.worker, request, dawdle, &waiter));
  OK(keel_cancel(waiter.worker, request));
  await_at_least(&waiter.handled, 1);
  OK(keel_worker_destroy(waiter.worker));
  CHECK(waiter.handled == 2);
  CHECK(pthread_join(waiter.thread, NULL) == 0 && waiter.status == KEEL_ABORTED);
  stop_rig(&rig);
}

static int blames_fork(keel_status_t status) {
  return status == KEEL_INVALID_ARGUMENT && strstr(keel_last_error(), "fork") != NULL;
}

TEST(AForkedChildCannotDriveItsParentsWorker) {
  keel_context_t context;
  keel_worker_t worker;
  OK(keel_context_create(NULL, &context));
  OK(keel_worker_create(context, NULL, &worker));
  const pid_t child = fork();
  if (child == 0) {
    CHECK(blames_fork(keel_progress(worker, NULL)));
    CHECK(blames_fork(keel_arm(worker)));
    CHECK(blames_fork(keel_wake(worker)));
    CHECK(blames_fork(keel_wait_event(worker, 0)));
    OK(keel_worker_destroy(worker));
    OK(keel_worker_create(context, NULL, &worker));
    OK(keel_progress(worker, NULL));
    _exit(0);
  }
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  OK(keel_progress(worker, NULL));
  OK(keel_worker_destroy(worker));
  OK(keel_context_destroy(context));
}
