// A lock that is all but free while only the thread that made it takes it. Most clients have one
// thread, but none can be taken at its word: control calls are safe under every threading model.
#pragma once

#include <atomic>
#include <mutex>

namespace keel::ofi {

/// The first other thread to take it makes it a plain mutex, for good unless it restores the bias.
class BiasedLock {
 public:
  explicit BiasedLock(bool is_biased) noexcept;

  void lock() {
    if (favourite_.load(std::memory_order_relaxed) == calling_thread()) [[likely]] {
      is_favourite_inside_.store(true, std::memory_order_relaxed);
      // The barrier in `end_bias` makes this a full fence, at that thread's cost.
      std::atomic_signal_fence(std::memory_order_seq_cst);
      // Acquire pairs with `unlock_and_restore_bias`.
      if (favourite_.load(std::memory_order_acquire) != nullptr) [[likely]]
        return;
      is_favourite_inside_.store(false, std::memory_order_release);  // pairs with `end_bias`
    }
    lock_mutex();
  }

  void unlock() {
    if (holds_mutex_) [[unlikely]] {
      holds_mutex_ = false;
      return mutex_.unlock();
    }
    is_favourite_inside_.store(false, std::memory_order_release);  // pairs with `end_bias`
  }

  /// For a rare visitor. It restores only a bias that the calling thread has ended.
  void unlock_and_restore_bias();

 private:
  // Unlike `pthread_self`, it is no call.
  static const void* calling_thread() noexcept { return __builtin_thread_pointer(); }
  void lock_mutex();
  void end_bias();

  std::atomic<const void*> favourite_;
  std::atomic<bool> is_favourite_inside_ = false;
  // Only the holder of the lock touches these.
  bool holds_mutex_ = false;
  const void* former_favourite_ = nullptr;
  const void* bias_ended_by_ = nullptr;
  std::mutex mutex_;
};

}  // namespace keel::ofi
