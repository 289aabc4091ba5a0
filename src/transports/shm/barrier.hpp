// A memory barrier on the cores of all processes that use Keel, by membarrier(2).
#pragma once

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fence.hpp"

namespace keel::detail::shm {

/// Registers this process for `global_barrier`, and returns false if the kernel refuses. In a
/// process with threads the first call takes milliseconds, and later calls return at once.
[[nodiscard]] inline bool register_for_barriers() noexcept {
  return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0) == 0;
}

/// Runs a full fence in each running thread of every registered process; false if it could not.
[[nodiscard]] inline bool global_barrier() noexcept {
  return syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0) == 0;
}

}  // namespace keel::detail::shm
