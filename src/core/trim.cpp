// Trims the maps of requests and messages, and then the heap.
#include "core/trim.hpp"

#include <malloc.h>

#include "core/engine.hpp"

namespace keel::detail {

void trim(Engine& engine) noexcept {
  const std::size_t freed_bytes = engine.requests.trim() + engine.messages.trim();
#ifdef __GLIBC__
  // The C library keeps freed pages that lie below any that are in use, unless it is asked.
  constexpr std::size_t worth_asking_bytes = std::size_t{8} << 20;
  if (freed_bytes >= worth_asking_bytes) malloc_trim(0);
#else
  (void)freed_bytes;
#endif
}

void trim_soon(Engine& engine) noexcept {
  constexpr std::chrono::milliseconds delay{500};
  engine.trim_timer.start(engine.platform.timers(), after(engine.platform.now(), delay), &engine,
                          [](void* owner) { trim(*static_cast<Engine*>(owner)); });
}

}  // namespace keel::detail
