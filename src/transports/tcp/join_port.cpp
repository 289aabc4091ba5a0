// Opens the join port, and asks the kernel for what `paths.hpp` needs to know of this host.
#include "transports/tcp/join_port.hpp"

#include <algorithm>

#include "transports/tcp/ranking.hpp"

namespace keel::detail::tcp {
namespace {

constexpr std::chrono::milliseconds host_lifetime{100};
constexpr std::size_t most_ports = 4;  // a client may choose any of 2^24 loopback addresses

Ends ends_of(ConstBytes lane) {
  Ends ends;
  (void)Reader(lane).read_last(ends);
  return ends;
}

bool is_bound_to(const Acceptor& port, const Address& address) {
  return std::ranges::any_of(port.addresses(), [&](const Address& bound) {
    const bool covers_family = bound.family == Family::v6 || address.family == Family::v4;
    return bound.same_ip(address) || (bound.is_unspecified() && covers_family);
  });
}

}  // namespace

const Host& JoinPort::host() {
  const TimePoint now = Reactor::now();
  if (now < host_expires_at_) return host_;
  if (Result<Host> present = describe_host()) {
    host_ = std::move(present).value();
    links_.reset();
  }
  host_expires_at_ = now + host_lifetime;
  return host_;
}

// A worker whose peers are all on this host opens nothing to the network. Null if no port opens.
const Acceptor* JoinPort::port_for(const Address& own, const LaneAcceptor& take_lane) {
  const auto serves = [&](const Acceptor& port) {
    return own.is_loopback() ? is_bound_to(port, own)
                             : !std::ranges::all_of(port.addresses(), &Address::is_loopback);
  };
  const Acceptor* workers = workers_port_.acceptor();
  if (workers != nullptr && serves(*workers)) return workers;
  if (const auto found = std::ranges::find_if(ports_, serves); found != ports_.end())
    return &*found;

  const std::vector<std::string>& interfaces = commons_.reactor.config().tcp_interfaces;
  Result<std::vector<Address>> addresses = std::vector<Address>();
  if (own.is_loopback()) {
    addresses = std::vector{own};
  } else if (!interfaces.empty()) {
    addresses = select_addresses(host(), interfaces);
    if (addresses && std::ranges::all_of(addresses.value(), &Address::is_loopback)) return nullptr;
  }
  if (!addresses || ports_.size() == most_ports) return nullptr;
  auto binding = listen_on(addresses.value(), 0);
  std::list<Acceptor> opened;
  if (!binding ||
      opened.emplace_back(commons_, all_pending_, take_lane).add(std::move(binding).value())) {
    return nullptr;
  }
  ports_.splice(ports_.end(), opened);
  return &ports_.back();
}

Bytes JoinPort::offer_paths(ConstBytes lane, const LaneAcceptor& take_lane) {
  const Ends ends = ends_of(lane);
  const Acceptor* port = port_for(ends.own, take_lane);
  if (port == nullptr) return pack_offer(ends, 0, {});
  if (ends.own.is_loopback())
    return pack_offer(ends, port->number(), std::array{LinkAddress{ends.own}});
  const Host& here = host();
  if (!links_) {
    std::vector<Address> all;
    for (const Interface& each : here.interfaces) all.push_back(each.address);
    std::erase_if(all, [&](const Address& each) { return !is_bound_to(*port, each); });
    links_ = number_links(rank_addresses(all, here, read_topology(here)).addresses, here);
  }
  return pack_offer(ends, port->number(), *links_);
}

PeerPaths JoinPort::accept_paths(ConstBytes lane, ConstBytes offer, bool has_dialled) {
  const Ends ends = ends_of(lane);
  return read_offer(ends, offer, has_dialled, ends.own.is_loopback() ? host_ : host());
}

std::vector<JoinRoute> JoinPort::join_routes(const PeerPaths& peer, ConstBytes latest_lane) {
  const Host& here = peer.has_other_links ? host() : host_;
  const auto find_link = [&](const Address& target) {
    const std::optional<Address> source = source_address(target);
    const Interface* interface = source ? find_interface(here, *source) : nullptr;
    return interface == nullptr ? std::string() : link_name(*interface);
  };
  return list_join_routes(peer, ends_of(latest_lane).peer, here, find_link,
                          commons_.reactor.config().tcp_interfaces);
}

void JoinPort::close() {
  for (Acceptor& port : ports_) port.close();
}

}  // namespace keel::detail::tcp
