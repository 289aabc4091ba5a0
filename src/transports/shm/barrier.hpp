// A memory barrier on the cores of all processes that use Keel.
#pragma once

#include "base/fence.hpp"

namespace keel::detail::shm {

/// Makes this process obey `global_barrier`; false if the kernel refuses. In a process with
/// threads, the first call takes milliseconds.
[[nodiscard]] bool register_for_barriers() noexcept;

/// Runs a full fence in each running thread of every registered process; false if it could not.
[[nodiscard]] bool global_barrier() noexcept;

}  // namespace keel::detail::shm
