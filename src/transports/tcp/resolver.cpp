// Name resolution: a timer delivers a numeric host, and a detached thread resolves a name.
#include "transports/tcp/resolver.hpp"

#include <sys/eventfd.h>

#include <mutex>
#include <utility>

#include "base/error.hpp"
#include "base/thread.hpp"
#include "transports/tcp/host_port.hpp"

namespace keel::detail::tcp {
namespace {

// Shared with the thread, which may outlive the look-up and the worker.
struct LookupResult {
  std::mutex mutex;
  Result<std::vector<Address>> addresses = Error{};
  Descriptor ready;
};

class HostLookup final : public Lookup {
 public:
  explicit HostLookup(LookupHandler handler) : handler_(std::move(handler)) {}

  std::optional<Error> start(Reactor& reactor, const HostPort& target) {
    if (!target.numeric) return ask_resolver(reactor, target);
    result_->addresses = std::vector{*target.numeric};
    timer_.start<&HostLookup::finish>(reactor.timers(), Reactor::now(), *this);
    return std::nullopt;
  }

 private:
  std::optional<Error> ask_resolver(Reactor& reactor, const HostPort& target) {
    result_->ready = Descriptor::open([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
    if (!result_->ready) return system_error("cannot make a descriptor to resolve a name", errno);
    auto error = watch_.start<&HostLookup::on_ready>(reactor, result_->ready.get(), EPOLLIN, *this);
    if (error) return error;
    auto thread = start_thread("keel-resolver", [result = result_, target] {
      auto addresses = or_out_of_memory([&] { return resolve_name(target.host, target.port); });
      const std::lock_guard lock(result->mutex);
      result->addresses = std::move(addresses);
      eventfd_write(result->ready.get(), 1);
    });
    if (!thread) return thread.error();
    thread->detach();
    return std::nullopt;
  }

  void on_ready(std::uint32_t /*events*/) { finish(); }

  Result<std::vector<Route>> take_routes() {
    const std::lock_guard lock(result_->mutex);
    watch_.stop();
    result_->ready.reset();
    return or_out_of_memory([&]() -> Result<std::vector<Route>> {
      if (!result_->addresses) return result_->addresses.error();
      return to_routes(result_->addresses.value());
    });
  }

  void finish() {
    const LookupHandler handler = std::move(handler_);  // it may destroy this object
    handler(take_routes());
  }

  LookupHandler handler_;
  std::shared_ptr<LookupResult> result_ = std::make_shared<LookupResult>();
  Watch watch_;
  Timer timer_;
};

}  // namespace

std::vector<Route> to_routes(std::span<const Address> addresses) {
  std::vector<Route> routes;
  for (const Address& address : addresses) {
    const ConstBytes target = bytes_of(address);
    routes.push_back({Bytes(target.begin(), target.end()), "tcp " + to_string(address)});
  }
  return routes;
}

Result<std::unique_ptr<Lookup>> start_lookup(Reactor& reactor, std::string_view host_port,
                                             LookupHandler handler) {
  const auto target = parse_host_port(host_port);
  if (!target) return target.error();
  if (target->host.empty() || target->port == 0) {
    return make_error(Status::invalid_argument,
                      "cannot connect to '{}': give the listener's host, and a port other than 0",
                      host_port);
  }
  auto lookup = std::make_unique<HostLookup>(std::move(handler));
  if (auto error = lookup->start(reactor, target.value())) return *error;
  return std::unique_ptr<Lookup>(std::move(lookup));
}

}  // namespace keel::detail::tcp
