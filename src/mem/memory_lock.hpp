// The lock that keeps a context's regions from being deregistered while a worker touches them.
#pragma once

#include <mutex>

#include "util/recursive_lock.hpp"

namespace keel::detail {

/// It is empty for any other memory. It is held only for one copy or one system call that does not
/// block, and never while the program's own code runs.
using MemoryLock = std::unique_lock<RecursiveLock>;

}  // namespace keel::detail
