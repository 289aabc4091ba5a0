// Puts the TCP transport together from its parts.
#include "transports/tcp/transport.hpp"

#include <utility>

#include "base/error.hpp"
#include "transports/tcp/acceptor.hpp"
#include "transports/tcp/host_port.hpp"
#include "transports/tcp/join_port.hpp"
#include "transports/tcp/lane.hpp"
#include "transports/tcp/locator.hpp"
#include "transports/tcp/resolver.hpp"
#include "transports/tcp/worker_port.hpp"

namespace keel::detail::tcp {
namespace {

Result<Binding> bind_host_port(const HostPort& where) {
  if (where.host.empty()) return listen_on({}, where.port);
  if (where.numeric) return listen_on(std::span(&*where.numeric, 1), where.port);
  // All of the name's addresses, since a client may try any.
  const auto addresses = resolve_name(where.host, where.port);
  if (!addresses) return addresses.error();
  return listen_on(addresses.value(), where.port);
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
  [[nodiscard]] TransportCapabilities capabilities() const override {
    return {.carries_messages = commons_.reactor.config().use_tcp};
  }

  Result<Bytes> serve(LaneAcceptor acceptor) override {
    return workers_port_.serve(std::move(acceptor));
  }

  Result<std::vector<Route>> routes(ConstBytes locator) override {
    const auto here = describe_host();
    return here ? routes_to(parse_locator(locator), here.value()) : here.error();
  }

  [[nodiscard]] Bytes shorten(ConstBytes /*locator*/, std::size_t room_bytes) const override {
    return workers_port_.shorten(room_bytes);
  }

  Result<std::vector<Route>> routes_from_short(ConstBytes locator) override {
    const auto here = describe_host();
    return here ? routes_to(parse_short_locator(locator, here.value()), here.value())
                : here.error();
  }

  Result<std::unique_ptr<Lane>> connect(const Route& route) override {
    Address peer;
    Source source;
    Reader target(route.target);
    if (!target.read(peer) || !(target.rest().empty() || target.read_last(source))) {
      return make_error(Status::invalid_argument, "'{}' is not a TCP route", route.name);
    }
    auto lane = std::make_unique<TcpLane>(commons_, peer);
    if (auto error = lane->dial(source)) return *error;
    return std::unique_ptr<Lane>(std::move(lane));
  }

  Result<std::unique_ptr<Port>> listen(std::string_view host_port, LaneAcceptor acceptor) override {
    const auto where = parse_host_port(host_port);
    if (!where) return where.error();
    auto binding = bind_host_port(where.value());
    if (!binding) return binding.error();
    auto port = std::make_unique<Acceptor>(commons_, all_pending_, std::move(acceptor));
    if (auto error = port->add(std::move(binding).value())) return *error;
    return std::unique_ptr<Port>(std::move(port));
  }

  Result<std::unique_ptr<Lookup>> resolve(std::string_view host_port,
                                          LookupHandler handler) override {
    return start_lookup(commons_.reactor, host_port, std::move(handler));
  }

  Result<std::unique_ptr<Lane>> adopt(std::unique_ptr<DetachedLane> connection) override {
    auto* detached = dynamic_cast<DetachedSocket*>(connection.get());
    if (detached == nullptr) return PortTransport::adopt(std::move(connection));
    auto lane = std::make_unique<TcpLane>(commons_, detached->peer);
    if (auto error = lane->adopt(std::move(detached->socket), detached->proxy)) return *error;
    return std::unique_ptr<Lane>(std::move(lane));
  }

  void stop_serving() override {
    workers_port_.close();
    join_port_.close();
  }
  Bytes offer_paths(ConstBytes lane, const LaneAcceptor& acceptor) override {
    return join_port_.offer_paths(lane, acceptor);
  }
  PeerPaths accept_paths(ConstBytes lane, ConstBytes offer, bool has_dialled) override {
    return join_port_.accept_paths(lane, offer, has_dialled);
  }
  std::vector<JoinRoute> join_routes(const PeerPaths& peer, ConstBytes latest_lane) override {
    return join_port_.join_routes(peer, latest_lane);
  }

 private:
  LaneCommons commons_;
  Acceptor::AllPending all_pending_;
  WorkerPort workers_port_{commons_, all_pending_};
  JoinPort join_port_{commons_, all_pending_, workers_port_};
};

}  // namespace

std::unique_ptr<PortTransport> make_transport(Reactor& reactor) {
  return std::make_unique<TcpTransport>(reactor);
}

}  // namespace keel::detail::tcp
