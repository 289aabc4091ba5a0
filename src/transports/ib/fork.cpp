// Asks libibverbs what the kernel does with pinned pages at a fork.
#include "transports/ib/fork.hpp"

#include <cstdlib>
#include <mutex>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "transports/ib/verbs.hpp"

namespace keel::detail::ib {
namespace {

// With either of libibverbs' variables, the user accepts that a child lacks registered pages.
bool child_may_lack_pages() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): libibverbs reads them in the same way
  return std::getenv("RDMAV_FORK_SAFE") != nullptr || std::getenv("IBV_FORK_SAFE") != nullptr;
}

}  // namespace

Result<Pinnable> prepare_for_fork() {
  const StdioGuard guard;  // libibverbs asks the kernel over netlink
  if (ibv_is_fork_initialized() == IBV_FORK_UNNEEDED) return Pinnable::any_memory;
  // `ibv_fork_init` takes no lock, and workers may start on several threads at once.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const int code = ibv_fork_init();
  if (code == 0)
    return child_may_lack_pages() ? Pinnable::any_but_not_inherited : Pinnable::allocated_only;
  if (code != EINVAL) return system_error("cannot prepare libibverbs for fork", code);
  return make_error(Status::unreachable,
                    "a fork could corrupt the NIC's queues: this kernel does not report that it "
                    "copies pinned pages, "
                    "and the program has used libibverbs without ibv_fork_init; call that first, "
                    "or set RDMAV_FORK_SAFE=1");
}

}  // namespace keel::detail::ib
