// The lock of thread-safe workers and of libfabric domains: a recursive mutex on futex(2) whose
// fast path is inline. The C library's takes a third of the time of a shared-memory message.
//
// The lock can also be *biased* to one thread, which then takes it with no atomic read-modify-write
// instruction. The first other thread to take it revokes the bias, with membarrier(2).
#pragma once

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <system_error>
#include <thread>

namespace keel::inline util {

class RecursiveLock {
 public:
  /// Throws only if the lock is biased and the kernel has stopped allowing `membarrier`.
  void lock() {
    // Only this thread stores its own ID, so it cannot see that ID by mistake.
    if (owner_.load(std::memory_order_relaxed) == this_thread()) {
      ++depth_;
      return;
    }
    State seen = State::free;
    // Each acquire of `state_` pairs with the exchange in `release`.
    if (!state_.compare_exchange_strong(seen, State::held, std::memory_order_acquire))
      lock_slow_path();
    owner_.store(this_thread(), std::memory_order_relaxed);
  }

  void unlock() noexcept {
    if (depth_ > 0) {
      --depth_;
      return;
    }
    owner_.store(nullptr, std::memory_order_relaxed);
    release();
  }

  /// True if another thread is waiting for the lock. It is a hint, and orders nothing.
  [[nodiscard]] bool has_waiters() const noexcept {
    return waiters_.load(std::memory_order_relaxed) != 0;
  }

  /// Biases a new lock to the calling thread, if the kernel allows `membarrier`. A lock with a bias
  /// must not be taken recursively.
  void enable_bias() noexcept {
    if (!membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) return;
    state_ = unlocked_state_ = State::biased;
    biased_to_ = this_thread();
  }

  /// Takes the lock if it is biased to the calling thread. If this returns false, call `lock`.
  [[nodiscard]] bool try_lock_biased() noexcept {
    if (biased_to_.load(std::memory_order_relaxed) != this_thread()) [[unlikely]]
      return false;
    is_held_by_bias_.store(true, std::memory_order_relaxed);
    // The `membarrier` in `revoke_bias` makes this a full fence, at the revoking thread's cost.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    // Acquire pairs with `unlock_and_restore_bias`.
    if (biased_to_.load(std::memory_order_acquire) != nullptr) [[likely]]
      return true;
    is_held_by_bias_.store(false, std::memory_order_release);  // pairs with `revoke_bias`
    return false;
  }

  /// Releases a lock that was taken by either `try_lock_biased` or `lock`.
  void unlock_biased() noexcept {
    if (owner_.load(std::memory_order_relaxed) != nullptr) [[unlikely]]
      return unlock();
    is_held_by_bias_.store(false, std::memory_order_release);  // pairs with `revoke_bias`
  }

  /// For a thread that takes the lock rarely: if it has revoked the bias, this gives the bias back.
  void unlock_and_restore_bias() noexcept {
    if (revoked_by_ != this_thread()) return unlock_biased();
    revoked_by_ = nullptr;
    owner_.store(nullptr, std::memory_order_relaxed);
    restore_bias();
  }

 private:
  /// `biased` replaces `free` while there is a bias, so that `lock` takes its slow path.
  enum class State : std::uint32_t { free, biased, held, contended };

  // Unlike `pthread_self`, this is not a function call.
  static const void* this_thread() noexcept { return __builtin_thread_pointer(); }
  static bool membarrier(int command) noexcept {
    return syscall(SYS_membarrier, command, 0, 0) == 0;
  }

  void release() noexcept {
    if (state_.exchange(unlocked_state_, std::memory_order_release) == State::contended)
      wake(&state_);
  }

  /// The lock may have been destroyed by now, so only its address is used.
  [[gnu::noinline]] static void wake(const void* state) noexcept {
    syscall(SYS_futex, state, FUTEX_WAKE_PRIVATE, 1);
  }

  [[gnu::noinline]] void lock_slow_path() {
    waiters_.fetch_add(1, std::memory_order_relaxed);
    while (state_.exchange(State::contended, std::memory_order_acquire) >= State::held) {
      syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, State::contended, nullptr);
    }
    waiters_.fetch_sub(1, std::memory_order_relaxed);
    // The biased thread itself gets here if its bias was restored while it waited.
    if (unlocked_state_ == State::biased && biased_to_ != this_thread()) revoke_bias();
  }

  // After the barrier, either the biased thread sees the revocation, or this thread sees its hold.
  void revoke_bias() {
    revoked_from_ = biased_to_.exchange(nullptr);
    if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
      const int error = errno;
      restore_bias();
      throw std::system_error(error, std::generic_category());
    }
    // Acquire pairs with the biased thread's release as it unlocks.
    while (is_held_by_bias_.load(std::memory_order_acquire)) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    unlocked_state_ = State::free;
    revoked_by_ = this_thread();
  }

  void restore_bias() noexcept {
    unlocked_state_ = State::biased;
    biased_to_.store(revoked_from_, std::memory_order_release);  // pairs with `try_lock_biased`
    release();
  }

  std::atomic<State> state_ = State::free;
  std::atomic<std::uint32_t> waiters_ = 0;
  std::atomic<const void*> owner_ = nullptr;  // null also while the lock is held by its bias
  std::atomic<const void*> biased_to_ = nullptr;
  std::atomic<bool> is_held_by_bias_ = false;
  // Only the holder of the lock touches these.
  std::uint32_t depth_ = 0;  // beyond the first
  State unlocked_state_ = State::free;
  const void* revoked_from_ = nullptr;
  const void* revoked_by_ = nullptr;
};

}  // namespace keel::inline util
