// Trims the maps of requests and messages, and then the heap.
#include "core/trim.hpp"

#include <malloc.h>

#include "core/engine.hpp"

namespace keel::detail {

void trim(Engine& engine) noexcept {
  std::size_t freed_bytes = engine.requests.trim() + engine.messages.trim();
  if (engine.blocks.has_freed_much()) freed_bytes += engine.blocks.take_freed_bytes();
#ifdef __GLIBC__
  // The C library keeps freed pages that lie below any that are in use, unless it is asked.
  if (freed_bytes >= BlockPool::much_bytes) malloc_trim(0);
#else
  (void)freed_bytes;
#endif
}

void trim_soon(Engine& engine) noexcept {
  constexpr std::chrono::milliseconds delay{500};
  if (engine.trim_timer.running()) return;
  engine.trim_timer.start(engine.platform.timers(), after(engine.platform.now(), delay), &engine,
                          [](void* owner) { trim(*static_cast<Engine*>(owner)); });
}

}  // namespace keel::detail
