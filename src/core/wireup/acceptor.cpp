// Opens the worker's sockets and listeners, and keeps their pending connections within the limit.
#include "core/wireup/acceptor.hpp"

#include <algorithm>

#include "core/wireup/wireup.hpp"
#include "util/scope.hpp"

namespace keel::detail {

Acceptor::Acceptor(Wireup& wireup, std::uint32_t salt)
    : wireup_(wireup), listeners_(salt), time_limit_(wireup.runtime.config.handshake_timeout) {}

// Opens the transports that are preferred to `stop_at`, and returns their locators. One that the
// system forbids is left out, but a wrong setting or an exhausted limit is an error.
Result<std::vector<Locator>> Acceptor::serve(const Transport* stop_at) {
  std::vector<Locator> wanted;
  Error last_error;
  for (Transport* transport : wireup_.platform.transports()) {
    if (transport == stop_at) return wanted;
    if (transport->capabilities().is_upgrade) continue;
    auto locator = transport->serve([this, transport](std::unique_ptr<Lane> lane) {
      on_lane(std::move(lane), *transport, Listener::none);
    });
    if (locator) {
      wanted.push_back({transport->id(), std::move(locator).value()});
      continue;
    }
    last_error = locator.error();
    if (last_error.status != Status::system_error) return last_error;
    wireup_.runtime.log(LogLevel::warning, "{}", last_error.message);
  }
  if (wanted.empty()) return last_error;
  return wanted;
}

Result<Address> Acceptor::address() {
  auto locators = serve(nullptr);
  if (!locators) return locators.error();
  return pack_address({wireup_.identity, std::move(locators).value()});
}

Result<Address> Acceptor::short_address() {
  const auto locators = serve(nullptr);
  if (!locators) return locators.error();
  return pack_short_address(wireup_.identity, locators.value(), wireup_.platform.transports());
}

BondOffer Acceptor::offer_bond(const Lane& lane, Bytes& paths) {
  PortTransport& transport = wireup_.platform.port_transport();
  const Bytes offered =
      transport.offer_paths(lane.addresses(), [this, &transport](std::unique_ptr<Lane> incoming) {
        on_lane(std::move(incoming), transport, Listener::none);
      });
  append(paths, offered);
  const Transport* upgrade = wireup_.platform.upgrade_transport();
  const std::size_t ports = upgrade == nullptr ? 0 : upgrade->port_count();
  return {1, static_cast<std::uint8_t>(std::min<std::size_t>(ports, PathId::most_rdma_ports)),
          static_cast<std::uint16_t>(offered.size())};
}

Result<Listener> Acceptor::listen(std::string_view host_port, AcceptHandler handler,
                                  const ListenOptions& options) {
  if (options.deferred && !handler)
    return Error{Status::invalid_argument, "a deferred listener needs a handler"};
  PortTransport& transport = wireup_.platform.port_transport();
  // A deferred listener's client moves to a better transport only with the worker that accepts it.
  const auto better = options.deferred ? std::vector<Locator>() : serve(&transport);
  if (!better) return better.error();
  ListenerImpl* listener = listeners_.create();
  if (listener == nullptr)
    return Error{Status::limit_reached, "the worker has 2^24 listeners already"};
  const ScopeExit destroy_unless_open([&] {
    if (!listener->port) listeners_.destroy(*listener);
  });
  if (handler)
    listener->handler = std::make_unique<RetirableValue<AcceptHandler>>(std::move(handler));
  listener->secret = secret_of_key(options.key);
  listener->is_deferred = options.deferred;
  append_locators(listener->better_locators, better.value());
  auto port = transport.listen(host_port,
                               [this, &transport, id = listener->id](std::unique_ptr<Lane> lane) {
                                 on_lane(std::move(lane), transport, id);
                               });
  if (!port) return port.error();
  listener->port = std::move(port).value();
  wireup_.runtime.log(LogLevel::info, "listens at '{}', on port {}", host_port,
                      listener->port->number());
  return listener->id;
}

Acceptor::ListenerImpl* Acceptor::find_open(Listener id) const noexcept {
  ListenerImpl* listener = listeners_.find(id);
  return listener != nullptr && listener->port ? listener : nullptr;
}

Result<std::uint16_t> Acceptor::port(Listener id) const {
  const ListenerImpl* listener = find_open(id);
  if (listener == nullptr)
    return Error{Status::invalid_argument, "that is no open listener of this worker"};
  return listener->port->number();
}

Status Acceptor::close(Listener id) {
  ListenerImpl* listener = find_open(id);
  if (listener == nullptr) return Status::invalid_argument;
  listener->port->close();
  wireup_.loop.retire(std::move(listener->port));
  wireup_.loop.retire(std::move(listener->handler));
  listeners_.destroy(*listener);
  return Status::ok;
}

void Acceptor::close_all() {
  listeners_.for_each([this](const ListenerImpl& listener) { close(listener.id); });
  while (PendingConnection* pending = pending_.any()) pending->drop();
}

void Acceptor::on_lane(std::unique_ptr<Lane> lane, const Transport& transport,
                       Listener listener) noexcept {
  std::unique_ptr<PendingConnection> made;
  if (!try_allocating([&] {
        made = std::make_unique<PendingConnection>(*this, std::move(lane), transport, listener);
      })) {
    PendingConnection on_stack(*this, std::move(lane), transport, listener);
    on_stack.send(Refuse{.reason = Refusal::full});
    on_stack.close();
    ++wireup_.runtime.counters.accepts_refused;
    return wireup_.loop.retire(on_stack.take_lane());
  }
  const std::size_t limit =
      std::min(wireup_.runtime.config.pending_connections, wireup_.platform.pending_room());
  while (PendingConnection* victim = pending_.choose_victim(limit)) victim->evict();
  PendingConnection& pending = pending_.add(std::move(made));
  wireup_.platform.note_pending(pending_.counted());
  if (wireup_.loop.has_stopped()) return pending.drop();
  pending.start_time_limit();
}

void Acceptor::note_opened(const Token& incarnation, std::uint64_t peer_epoch) noexcept {
  for (auto [next, last] = by_worker_.equal_range(incarnation); next != last; ++next) {
    next->second->note_opened(peer_epoch);
  }
}

}  // namespace keel::detail
