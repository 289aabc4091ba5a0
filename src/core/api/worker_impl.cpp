// Puts a worker's parts together.
#include "core/api/worker_impl.hpp"

#include "core/diag/snapshot.hpp"
#include "core/wireup/acceptor.hpp"
#include "core/wireup/connector.hpp"

namespace keel::detail {

template <class Integer>
Integer WorkerImpl::random_salt() {
  Integer salt{};
  platform.random(writable_bytes_of(salt));
  return salt;
}

WorkerImpl::WorkerImpl(std::shared_ptr<const Config> settings, std::unique_ptr<Platform> world,
                       const WorkerOptions& options)
    : config_owner_(std::move(settings)),
      platform_owner_(std::move(world)),
      observer_(platform_owner_->observer()),
      config(*config_owner_),
      platform(*platform_owner_),
      counters(platform.counters()),
      loop(*this, options.thread_safe || options.progress_thread),
      identity(identity_of(random_token())),
      budgets(config.unexpected_bytes),
      endpoints(random_salt<std::uint32_t>()),
      messages(random_salt<std::uint32_t>()),
      requests(*this, platform.timers(), random_salt<std::uint32_t>()),
      posted(random_salt<std::uint64_t>()),
      unexpected(random_salt<std::uint64_t>()),
      offers(random_salt<std::uint64_t>()),
      regions(random_salt<std::uint32_t>(), identity.incarnation, platform.shares_memory()),
      acceptor(std::make_unique<Acceptor>(*this, random_salt<std::uint32_t>())) {
  platform.timers().note_time(platform.now());
  start_hang_report(*this);
}

WorkerImpl::~WorkerImpl() = default;

Token WorkerImpl::random_token() { return random_salt<Token>(); }

EndpointImpl::EndpointImpl(Endpoint own_id, WorkerImpl& owner, std::uint64_t own_epoch)
    : id(own_id), worker(owner), epoch(own_epoch) {}

EndpointImpl::~EndpointImpl() = default;

}  // namespace keel::detail
