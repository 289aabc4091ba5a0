// Memory barriers: on this core, and on the cores of all other processes that use Keel.
#pragma once

#include <atomic>

#if defined(__SANITIZE_THREAD__)
#define KEEL_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define KEEL_THREAD_SANITIZER
#endif
#endif

namespace keel::detail::shm {

/// Orders all of this thread's accesses before it against all after it.
inline void full_fence() noexcept {
#ifdef KEEL_THREAD_SANITIZER
  std::atomic<int> word{0};  // ThreadSanitizer has no fences
  word.fetch_add(1, std::memory_order_seq_cst);
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

/// Makes this process obey `global_barrier`; false if the kernel refuses. In a process with
/// threads, the first call takes milliseconds.
[[nodiscard]] bool register_for_barriers() noexcept;

/// Runs a full fence in each running thread of every registered process; false if it could not.
[[nodiscard]] bool global_barrier() noexcept;

}  // namespace keel::detail::shm
