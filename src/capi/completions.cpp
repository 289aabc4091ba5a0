// The C API: the completion queue. Outcomes pass through the stack, so no call here allocates.
#include <array>

#include "capi/values.hpp"

namespace keel::capi {
namespace {

void copy_entries(std::span<const QueuedCompletion> taken,
                  keel_queued_completion_t* entry) noexcept {
  for (const QueuedCompletion& each : taken) {
    entry->user = each.user;
    fill(entry->outcome, each.outcome);
    ++entry;
  }
}

}  // namespace

extern "C" {

KEEL_C_API keel_status_t keel_queue_completion(keel_worker_t worker, keel_request_t request,
                                               uint64_t user) {
  return guard(__func__, [&] { return from_c(worker).queue_completion(from_c(request), user); });
}

KEEL_C_API keel_status_t keel_take_completions(keel_worker_t worker,
                                               keel_queued_completion_t* entries, size_t capacity,
                                               size_t* count) {
  return guard_result(__func__, count, [&] {
    Worker& own = uninherited(worker);
    std::span room = array(entries, capacity);
    std::array<QueuedCompletion, 16> chunk;
    std::size_t taken = 0;
    do {
      taken = own.take_completions({chunk.data(), std::min(chunk.size(), room.size())});
      copy_entries({chunk.data(), taken}, room.data());
      room = room.subspan(taken);
    } while (taken == chunk.size());
    return capacity - room.size();
  });
}

KEEL_C_API keel_status_t keel_wait_completions(keel_worker_t worker,
                                               keel_queued_completion_t* entries, size_t capacity,
                                               int64_t timeout_ns, size_t* count) {
  return guard(__func__, [&] {
    std::size_t& taken = output(count);
    // One call must do, since another thread may destroy the worker as soon as a handler has run.
    std::array<QueuedCompletion, 64> chunk;
    const std::span room(chunk.data(), std::min(chunk.size(), array(entries, capacity).size()));
    taken = from_c(worker).wait_completions(room, Duration(timeout_ns)).value();
    copy_entries(room.first(taken), entries);
    return taken == 0 ? Status::timed_out : Status::ok;
  });
}

}  // extern "C"
}  // namespace keel::capi
