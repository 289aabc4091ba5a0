// The other threads' side of the lock. Where the kernel refuses `membarrier`, there is no bias.
#include "ofi/biased_lock.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

#include "ofi/object.hpp"

namespace keel::ofi {
namespace {

constexpr std::chrono::microseconds handover_pause{50};

bool membarrier(int command) noexcept { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

BiasedLock::BiasedLock(bool is_biased) noexcept
    : favourite_(is_biased && membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
                     ? calling_thread()
                     : nullptr) {}

[[gnu::noinline]] void BiasedLock::lock_mutex() {
  prepare_to_throw();
  std::unique_lock guard(mutex_);
  // The favourite gets here if its bias was restored while it waited.
  const void* const favourite = favourite_.load(std::memory_order_relaxed);
  if (favourite != nullptr && favourite != calling_thread()) end_bias();
  guard.release();
  holds_mutex_ = true;
}

// After the barrier, either the favourite sees that the bias has ended or it is seen to be inside.
void BiasedLock::end_bias() {
  const void* const favourite = favourite_.exchange(nullptr);
  if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
    favourite_ = favourite;
    throw std::system_error(errno, std::generic_category());
  }
  // Acquire pairs with the favourite's release as it leaves.
  while (is_favourite_inside_.load(std::memory_order_acquire)) {
    std::this_thread::sleep_for(handover_pause);
  }
  former_favourite_ = favourite;
  bias_ended_by_ = calling_thread();
}

void BiasedLock::unlock_and_restore_bias() {
  if (bias_ended_by_ != calling_thread()) return unlock();
  bias_ended_by_ = nullptr;
  holds_mutex_ = false;
  favourite_.store(former_favourite_, std::memory_order_release);  // pairs with `lock`
  mutex_.unlock();
}

}  // namespace keel::ofi
