// A recursive mutex whose uncontended way is a few inline instructions. The C library's takes as
// long as a third of a shared-memory message.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/non_movable.hpp"

namespace keel::detail {

class RecursiveLock : NonMovable {
 public:
  void lock() noexcept {
    const void* const self = __builtin_thread_pointer();
    // Only this thread stores `self`, so it cannot see that by mistake.
    if (owner_.load(std::memory_order_relaxed) == self) {
      ++depth_;
      return;
    }
    State seen = State::free;
    // Each acquire here pairs with the release in `unlock`.
    if (!state_.compare_exchange_strong(seen, State::held, std::memory_order_acquire)) wait();
    owner_.store(self, std::memory_order_relaxed);
  }

  void unlock() noexcept {
    if (depth_ > 0) {
      --depth_;
      return;
    }
    owner_.store(nullptr, std::memory_order_relaxed);
    if (state_.exchange(State::free, std::memory_order_release) == State::contended) wake(&state_);
  }

  /// A hint, which orders nothing.
  [[nodiscard]] bool has_waiters() const noexcept {
    return waiters_.load(std::memory_order_relaxed) != 0;
  }

 private:
  enum class State : std::uint32_t { free, held, contended };

  void wait() noexcept;
  /// The lock may have been destroyed by now, so only its address is used.
  static void wake(const void* state) noexcept;

  std::atomic<State> state_ = State::free;
  std::uint32_t depth_ = 0;  // beyond the first
  std::atomic<const void*> owner_ = nullptr;
  std::atomic<std::uint32_t> waiters_ = 0;
};

}  // namespace keel::detail
