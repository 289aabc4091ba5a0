// Turns locators and "host:port" into simulated lanes.
#include "transports/sim/transport.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "transports/sim/station.hpp"
#include "util/units.hpp"

namespace keel::detail::sim {
namespace {

struct HostPort {
  std::string_view host;
  std::uint16_t port = 0;
};

Result<HostPort> parse_host_port(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  const auto port = parse_number<std::uint16_t>(text.substr(colon + 1));
  if (colon != std::string_view::npos && port) return HostPort{text.substr(0, colon), *port};
  return make_error(Status::invalid_argument, "'{}' is not of the form host:port", text);
}

class PendingLookup final : public Lookup {
 public:
  PendingLookup(Station& station, Result<std::vector<Route>> result, LookupHandler handler)
      : result_(std::move(result)), handler_(std::move(handler)) {
    timer_.start<&PendingLookup::answer>(station.timers(), station.network().arrival(), *this);
  }

 private:
  // The handler may destroy this object.
  void answer() { std::exchange(handler_, nullptr)(std::move(result_)); }

  Result<std::vector<Route>> result_;
  LookupHandler handler_;
  Timer timer_;
};

template <class Value>
Bytes pack(const Value& value) {
  const ConstBytes bytes = bytes_of(value);
  return {bytes.begin(), bytes.end()};
}

}  // namespace

Result<Bytes> SimTransport::serve(LaneAcceptor acceptor) {
  if (served_ == nullptr) served_ = station_.bind(0, std::move(acceptor));
  if (served_ == nullptr)
    return Error{Status::limit_reached, "the simulated host has no free port"};
  return pack(Destination{station_.host(), served_->number()});
}

Route SimTransport::route_to(Destination destination, LinkId link) const {
  std::string name =
      fmt::format("sim {}:{}", station_.network().name(destination.host), destination.port);
  if (link != 0) name += fmt::format(" on link {}", link);
  return {pack(RouteTarget{destination, link}), std::move(name)};
}

std::vector<Route> SimTransport::routes_to(Destination destination) const {
  const Network& network = station_.network();
  const std::size_t copies = network.options().many_routes && id_ == TransportId::sim ? 2 : 1;
  std::vector<Route> routes;
  for (LinkId link = 0; link < network.link_count(station_.host(), destination.host); ++link) {
    routes.insert(routes.end(), copies, route_to(destination, link));
  }
  return routes;
}

Result<std::vector<Route>> SimTransport::routes(ConstBytes locator) {
  Destination destination{};
  if (!Reader(locator).read_last(destination) ||
      destination.host >= station_.network().host_count()) {
    return Error{Status::unreachable, "the address names no host of this simulated world"};
  }
  // The preferred transport reaches only some hosts, as shared memory does.
  if (id_ != TransportId::sim && (destination.host + station_.host()) % 3 == 0) {
    return Error{Status::unreachable, "the preferred simulated transport does not reach that host"};
  }
  return routes_to(destination);
}

Result<std::unique_ptr<Lane>> SimTransport::connect(const Route& route) {
  RouteTarget target{};
  if (!Reader(route.target).read_last(target)) {
    return make_error(Status::unreachable, "{} is no simulated route", route.name);
  }
  return std::unique_ptr<Lane>(
      std::make_unique<SimLane>(station_, target.destination, target.link));
}

// A simulated context has one worker, so the lane stays at its station.
Result<std::unique_ptr<Lane>> SimTransport::adopt(std::unique_ptr<DetachedLane> connection) {
  const auto kept = dynamic_cast<DetachedSimLane&>(*connection).lane.lock();
  if (!kept) return Error{Status::peer_failed, "this worker has been crashed"};
  return std::unique_ptr<Lane>(std::move(*kept));
}

Result<std::unique_ptr<Lane>> SimTransport::offer_upgrade(std::string_view remote,
                                                          std::size_t /*port*/) {
  const HostId server = find_host(parse_host_port(remote)->host).value_or(0);
  // The simulated NICs are on the first link.
  return std::unique_ptr<Lane>(
      std::make_unique<SimLane>(station_, Destination{server, no_port}, LinkId{0}));
}

Result<std::unique_ptr<Lane>> SimTransport::answer_upgrade(std::string_view remote,
                                                           ConstBytes qp_address,
                                                           std::size_t /*port*/) {
  Network& network = station_.network();
  Station* client = network.station(find_host(parse_host_port(remote)->host).value_or(0));
  std::unique_ptr<Lane> answered;
  if (client != nullptr && !network.random().chance(upgrade_failure_chance)) {
    client->for_each_lane_to(station_.host(), [&](SimLane& lane) {
      if (std::ranges::equal(lane.qp_address(), qp_address)) answered = lane.pair_with(station_);
    });
  }
  if (!answered) return Error{Status::unreachable, "the simulated NIC has no QP"};
  return answered;
}

Bytes SimTransport::offer_paths(ConstBytes /*lane*/, const LaneAcceptor& acceptor) {
  Result<Bytes> locator = serve(acceptor);
  return locator ? std::move(locator).value() : Bytes();
}

// What it keeps is the peer's own port, and the first lane's link.
PeerPaths SimTransport::accept_paths(ConstBytes lane, ConstBytes offer, bool has_dialled) {
  const Network& network = station_.network();
  RouteTarget peer{};
  const bool can_dial = has_dialled || !network.has_nat();
  if (!can_dial || !Reader(lane).read_last(peer) || !Reader(offer).read_last(peer.destination))
    return {};
  return {pack(peer), network.link_count(station_.host(), peer.destination.host) > 1, true};
}

std::vector<JoinRoute> SimTransport::join_routes(const PeerPaths& peer,
                                                 ConstBytes /*latest_lane*/) {
  RouteTarget first{};
  if (!Reader(peer.packed).read_last(first)) return {};
  const LinkId count = station_.network().link_count(station_.host(), first.destination.host);
  std::vector<JoinRoute> routes;
  const auto add = [&](LinkId link) {
    routes.push_back({.route = route_to(first.destination, link),
                      .link = static_cast<std::uint8_t>(routes.size()),
                      .is_direct = true,
                      .is_on_peer_host = true,
                      .is_join_port = true,
                      .is_rail = true});
  };
  add(first.link);
  for (LinkId link = 0; link < count && routes.size() < most_links; ++link) {
    if (link != first.link) add(link);
  }
  return routes;
}

std::optional<HostId> SimTransport::find_host(std::string_view name) const {
  for (const std::string_view own : {"", "localhost", "127.0.0.1", "0.0.0.0", "[::1]", "[::]"}) {
    if (name == own) return station_.host();
  }
  return station_.network().find_host(name);
}

Result<std::unique_ptr<Port>> SimTransport::listen(std::string_view host_port,
                                                   LaneAcceptor acceptor) {
  const Result<HostPort> parsed = parse_host_port(host_port);
  if (!parsed) return parsed.error();
  if (find_host(parsed->host) != station_.host()) {
    return make_error(Status::system_error, "cannot listen on {}: this simulated host is '{}'",
                      host_port, station_.network().name(station_.host()));
  }
  std::unique_ptr<Port> port = station_.bind(parsed->port, std::move(acceptor));
  if (port == nullptr) {
    return make_error(Status::system_error, "cannot listen on {}: the port is in use", host_port);
  }
  return port;
}

Result<std::unique_ptr<Lookup>> SimTransport::resolve(std::string_view host_port,
                                                      LookupHandler handler) {
  const Result<HostPort> parsed = parse_host_port(host_port);
  if (!parsed) return parsed.error();
  const std::optional<HostId> host = find_host(parsed->host);
  Result<std::vector<Route>> result =
      host ? Result(routes_to({*host, parsed->port}))
           : make_error(Status::unreachable, "no simulated host is called '{}'", parsed->host);
  return std::unique_ptr<Lookup>(
      std::make_unique<PendingLookup>(station_, std::move(result), std::move(handler)));
}

}  // namespace keel::detail::sim
