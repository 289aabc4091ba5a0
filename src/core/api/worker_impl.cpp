// Puts a worker's parts together.
#include "core/api/worker_impl.hpp"

#include <malloc.h>

namespace keel::detail {

WorkerImpl::WorkerImpl(std::shared_ptr<const Config> its_settings,
                       std::unique_ptr<Platform> its_platform, const WorkerOptions& options)
    : WorkerResources{std::move(its_settings), std::move(its_platform)},
      Runtime(*settings, platform->timers(), platform->counters(), platform->observer(),
              platform->random_value<std::uint32_t>()),
      loop(*this, *platform, options.thread_safe || options.progress_thread),
      regions(platform->random_value<std::uint32_t>(), identity.incarnation,
              platform->transport_with(&TransportCapabilities::shares_memory) != nullptr),
      shared(*this, regions, platform->random_value<std::uint32_t>(),
             platform->random_value<std::uint64_t>()),
      wireup(*this, *platform, loop, shared, identity),
      hang_report_(wireup) {
  timers.note_time(now());
}

void WorkerImpl::trim() noexcept {
  [[maybe_unused]] std::size_t freed_bytes =
      requests.trim() + shared.store.messages.trim() + wireup.bond_commons.replay_pool.trim();
  if (blocks.has_freed_much()) freed_bytes += blocks.take_freed_bytes();
#ifdef __GLIBC__
  // The C library keeps freed pages that lie below any that are in use, unless it is asked.
  if (freed_bytes >= BlockPool::much_bytes) malloc_trim(0);
#endif
}

void WorkerImpl::stop() {
  loop.stop([this] {
    wireup.abort();
    shared.matcher.abort();
  });
}

}  // namespace keel::detail
