// Puts the TCP transport together from its parts.
#include "transports/tcp/transport.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "transports/tcp/acceptor.hpp"
#include "transports/tcp/host_port.hpp"
#include "transports/tcp/lane.hpp"
#include "transports/tcp/locator.hpp"
#include "transports/tcp/resolver.hpp"

namespace keel::detail::tcp {
namespace {

Result<Binding> bind_host_port(const HostPort& where) {
  if (where.host.empty()) return listen_everywhere(where.port);
  if (where.numeric) return listen_on(std::span(&*where.numeric, 1), where.port);
  // All of the name's addresses, since a client may try any.
  const auto addresses = resolve_name(where.host, where.port);
  if (!addresses) return addresses.error();
  return listen_on(addresses.value(), where.port);
}

// The addresses at which `binding` can be reached, out of those that the host has.
std::vector<Address> reachable_addresses(const Binding& binding, std::vector<Address> addresses) {
  const Address& bound = binding.addresses.front();
  if (!bound.is_unspecified()) return binding.addresses;
  std::erase_if(addresses, [&](const Address& each) {
    return each.family == Family::v6 && bound.family == Family::v4;
  });
  for (Address& address : addresses) address.port = bound.port;
  return addresses;
}

Result<std::vector<Route>> routes_to(const Result<Locator>& peer, const Host& here) {
  if (!peer) return peer.error();
  const auto addresses = choose_addresses(peer.value(), here);
  if (!addresses) return addresses.error();
  return to_routes(addresses.value());
}

class TcpTransport final : public PortTransport {
 public:
  explicit TcpTransport(Reactor& reactor) : commons_(reactor) {}

  [[nodiscard]] TransportId id() const override { return TransportId::tcp; }
  [[nodiscard]] std::string_view name() const override { return "tcp"; }

  Result<Bytes> serve(LaneAcceptor acceptor) override {
    const std::vector<std::string>& names = commons_.reactor.config().tcp_interfaces;
    const auto host = describe_host();
    if (!host) return host.error();
    const auto addresses = select_addresses(host.value(), names);
    if (!addresses) return addresses.error();
    if (!workers_port_) {
      auto binding = names.empty() ? listen_everywhere(0) : listen_on(addresses.value(), 0);
      if (!binding) return binding.error();
      bound_.addresses = binding->addresses;
      auto port = open_port(std::move(binding).value(), std::move(acceptor));
      if (!port) return port.error();
      workers_port_ = std::move(port).value();
    }
    return pack_locator({host->identity, reachable_addresses(bound_, addresses.value())});
  }

  Result<std::vector<Route>> routes(ConstBytes locator) override {
    const auto here = describe_host();
    return here ? routes_to(parse_locator(locator), here.value()) : here.error();
  }

  [[nodiscard]] Bytes shorten(ConstBytes locator, std::size_t room_bytes) const override {
    return pack_short_locator(parse_locator(locator).value(), room_bytes);
  }

  Result<std::vector<Route>> routes_from_short(ConstBytes locator) override {
    const auto here = describe_host();
    return here ? routes_to(parse_short_locator(locator, here.value()), here.value())
                : here.error();
  }

  Result<std::unique_ptr<Lane>> dial(const Route& route) override {
    Address peer;
    if (!Reader(route.target).read_last(peer)) {
      return make_error(Status::invalid_argument, "'{}' is not a TCP route", route.name);
    }
    auto lane = std::make_unique<TcpLane>(commons_, peer);
    // Nothing can cut loopback off.
    if (auto error = lane->dial(!peer.is_loopback())) return *error;
    return std::unique_ptr<Lane>(std::move(lane));
  }

  Result<std::unique_ptr<Port>> listen(std::string_view host_port, LaneAcceptor acceptor) override {
    const auto where = parse_host_port(host_port);
    if (!where) return where.error();
    auto binding = bind_host_port(where.value());
    if (!binding) return binding.error();
    return open_port(std::move(binding).value(), std::move(acceptor));
  }

  Result<std::unique_ptr<Lookup>> resolve(std::string_view host_port,
                                          LookupHandler handler) override {
    return start_lookup(commons_.reactor, host_port, std::move(handler));
  }

 private:
  Result<std::unique_ptr<Port>> open_port(Binding binding, LaneAcceptor take_lane) {
    auto port = std::make_unique<Acceptor>(commons_, std::move(take_lane));
    if (auto error = port->start(std::move(binding))) return *error;
    return std::unique_ptr<Port>(std::move(port));
  }

  LaneCommons commons_;
  std::unique_ptr<Port> workers_port_;
  Binding bound_;  // the addresses of that port
};

}  // namespace

std::unique_ptr<PortTransport> make_transport(Reactor& reactor) {
  return std::make_unique<TcpTransport>(reactor);
}

}  // namespace keel::detail::tcp
