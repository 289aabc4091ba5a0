// The contended way of the lock, on futex(2).
#include "base/recursive_lock.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace keel::detail {

void RecursiveLock::wait() noexcept {
  waiters_.fetch_add(1, std::memory_order_relaxed);
  while (state_.exchange(State::contended, std::memory_order_acquire) != State::free) {
    syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, State::contended, nullptr);
  }
  waiters_.fetch_sub(1, std::memory_order_relaxed);
}

void RecursiveLock::wake(const void* state) noexcept {
  syscall(SYS_futex, state, FUTEX_WAKE_PRIVATE, 1);
}

}  // namespace keel::detail
