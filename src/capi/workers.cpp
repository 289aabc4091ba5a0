// The C API: contexts, workers, requests and progress.
#include <pthread.h>

#include "capi/values.hpp"

namespace keel::capi {
namespace {

template <class Collect>
[[gnu::always_inline]] inline keel_status_t report(const char* call, keel_worker_t handle,
                                                   keel_request_t request,
                                                   keel_completion_t* completion,
                                                   Collect collect) noexcept {
  try {
    const Completion outcome = collect(from_c(handle), from_c(request));
    if (completion != nullptr) fill(*completion, outcome);
    // A call that failed at once has already set a more specific message.
    if (is_error(outcome.status) && request.status == KEEL_PENDING) fail(call, outcome.status);
    return number(outcome.status);
  } catch (...) {
    const keel_status_t status = fail_by_exception(call);
    if (completion != nullptr) fill(*completion, Completion{Status{status}});
    return status;
  }
}

}  // namespace

extern "C" {

KEEL_C_API keel_status_t keel_context_create(const keel_context_params_t* params,
                                             keel_context_t* context) {
  return guard_result(__func__, context, [&] {
    return contexts.emplace(Context::create(settings_of(params)).value());
  });
}

KEEL_C_API keel_status_t keel_context_destroy(keel_context_t context) {
  return guard(__func__, [&] {
    contexts.destroy(context.id, from_c(context), "the context is being destroyed");
  });
}

KEEL_C_API keel_status_t keel_worker_create(keel_context_t context,
                                            const keel_worker_params_t* params,
                                            keel_worker_t* worker) {
  return guard(__func__, [&] {
    [[maybe_unused]] static const int counting = pthread_atfork(nullptr, nullptr, [] { ++forks; });
    keel_worker_t& result = output(worker);
    const std::uint64_t flags = read(params).flags;
    check_flags(flags, KEEL_THREAD_SAFE | KEEL_PROGRESS_THREAD | KEEL_INTERRUPTIBLE);
    const WorkerOptions options{.thread_safe = (flags & KEEL_THREAD_SAFE) != 0,
                                .progress_thread = (flags & KEEL_PROGRESS_THREAD) != 0,
                                .interruptible = (flags & KEEL_INTERRUPTIBLE) != 0};
    result.id = workers.emplace(from_c(context).create_worker(options).value());
  });
}

KEEL_C_API keel_status_t keel_worker_destroy(keel_worker_t worker) {
  return guard(__func__, [&] {
    Worker* object = &from_c(worker);
    if (!workers.begin_removal(worker.id)) {
      refuse("the worker is being destroyed, or belongs to a simulated world");
    }
    *object = Worker();
    workers.remove(worker.id);
    delete object;
  });
}

KEEL_C_API keel_status_t keel_worker_context(keel_worker_t worker, keel_context_t* context) {
  return guard_result(__func__, context,
                      [&] { return contexts.emplace(from_c(worker).context().value()); });
}

KEEL_C_API keel_status_t keel_test(keel_worker_t worker, keel_request_t request,
                                   keel_completion_t* completion) {
  return report(__func__, worker, request, completion,
                [](Worker& own, Request posted) { return own.test(posted); });
}

KEEL_C_API keel_status_t keel_wait(keel_worker_t worker, keel_request_t request, int64_t timeout_ns,
                                   keel_completion_t* completion) {
  return report(__func__, worker, request, completion, [&](Worker& own, Request posted) {
    return own.wait(posted, Duration(timeout_ns));
  });
}

KEEL_C_API keel_status_t keel_on_complete(keel_worker_t worker, keel_request_t request,
                                          keel_completion_handler_t handler, void* user) {
  return guard(__func__, [&] {
    need(handler, "the handler is null");
    // Two words, which a `std::function` holds without allocating.
    return from_c(worker).on_complete(from_c(request), [handler, user](const Completion& outcome) {
      keel_completion_t completion;
      fill(completion, outcome);
      call_back(handler, &completion, user);
    });
  });
}

KEEL_C_API keel_status_t keel_remove_handler(keel_worker_t worker, keel_request_t request) {
  return guard(__func__, [&] { return from_c(worker).remove_handler(from_c(request)); });
}

KEEL_C_API keel_status_t keel_cancel(keel_worker_t worker, keel_request_t request) {
  return guard(__func__, [&] { return from_c(worker).cancel(from_c(request)); });
}

KEEL_C_API keel_status_t keel_expire(keel_worker_t worker, keel_request_t request) {
  return guard(__func__, [&] { return from_c(worker).expire(from_c(request)); });
}

KEEL_C_API keel_status_t keel_release(keel_worker_t worker, keel_request_t request) {
  return guard(__func__, [&] { return from_c(worker).release(from_c(request)); });
}

KEEL_C_API keel_status_t keel_progress(keel_worker_t worker, size_t* events) {
  if (events != nullptr) *events = 0;
  return guard(__func__, [&] {
    const std::size_t count = uninherited(worker).progress();
    if (events != nullptr) *events = count;
  });
}

KEEL_C_API keel_status_t keel_wait_event(keel_worker_t worker, int64_t timeout_ns) {
  return guard(__func__, [&] { return uninherited(worker).wait(Duration(timeout_ns)); });
}

KEEL_C_API keel_status_t keel_wait_until(keel_worker_t worker, keel_condition_t condition,
                                         void* user, int64_t timeout_ns) {
  return guard(__func__, [&] {
    need(condition, "the condition is null");
    return uninherited(worker).wait_until([=] { return call_back(condition, user) != 0; },
                                          Duration(timeout_ns));
  });
}

KEEL_C_API keel_status_t keel_wake(keel_worker_t worker) {
  return guard(__func__, [&] { uninherited(worker).wake(); });
}

KEEL_C_API keel_status_t keel_descriptor(keel_worker_t worker, int* descriptor) {
  return guard(__func__, [&] {
    int& result = output(descriptor) = -1;
    result = from_c(worker).descriptor();
    if (result < 0) refuse("the worker has none: it is simulated, or was made before a fork");
  });
}

KEEL_C_API keel_status_t keel_arm(keel_worker_t worker) {
  return guard(__func__, [&] { return uninherited(worker).arm() ? Status::ok : Status::pending; });
}

KEEL_C_API keel_status_t keel_now(keel_worker_t worker, int64_t* time_ns) {
  return guard_result(__func__, time_ns,
                      [&] { return from_c(worker).now().time_since_epoch().count(); });
}

}  // extern "C"
}  // namespace keel::capi
