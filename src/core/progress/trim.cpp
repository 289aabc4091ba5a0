// Trims the maps of requests and messages, and then the heap.
#include "core/progress/trim.hpp"

#include <malloc.h>

#include "core/api/worker_impl.hpp"

namespace keel::detail {

void trim(WorkerImpl& worker) noexcept {
  std::size_t freed_bytes = worker.requests.trim() + worker.messages.trim();
  if (worker.blocks.has_freed_much()) freed_bytes += worker.blocks.take_freed_bytes();
#ifdef __GLIBC__
  // The C library keeps freed pages that lie below any that are in use, unless it is asked.
  if (freed_bytes >= BlockPool::much_bytes) malloc_trim(0);
#else
  (void)freed_bytes;
#endif
}

void trim_soon(WorkerImpl& worker) noexcept {
  constexpr std::chrono::milliseconds delay{500};
  if (worker.trim_timer.running()) return;
  worker.trim_timer.start(worker.platform.timers(), after(worker.platform.now(), delay), &worker,
                          [](void* owner) { trim(*static_cast<WorkerImpl*>(owner)); });
}

}  // namespace keel::detail
