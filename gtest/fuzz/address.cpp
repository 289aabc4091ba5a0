// Fuzzes packed addresses, through the checksum and into the real transports' parsers. The routes
// that come out go to the scripted transport, so nothing is dialed.
#include "fuzz/input.hpp"
#include "transports/reactor.hpp"
#include "transports/shm/transport.hpp"
#include "transports/tcp/locator.hpp"

namespace keel::detail::scripted {
namespace {

Result<std::vector<Route>> shm_routes(ConstBytes locator) {
  static const Config config = make_config({}).value();
  static const auto reactor = Reactor::create(config).value();
  static const auto transport = shm::make_transport(*reactor);
  return transport->routes(locator);
}

Result<std::vector<Route>> tcp_routes(ConstBytes bytes) {
  static const tcp::Host here{
      identity_of(1).incarnation,
      {{"eth0", tcp::parse_ip("192.0.2.1", 0).value(), tcp::parse_ip("255.255.255.0", 0).value()}}};
  const auto locator = tcp::parse_locator(bytes);
  if (!locator) return locator.error();
  require(std::ranges::equal(tcp::pack_locator(locator.value()), bytes),
          "a TCP locator does not pack to what it was read from");
  const auto chosen = tcp::choose_addresses(locator.value(), here);
  if (!chosen) return chosen.error();
  std::vector<Route> routes;
  for (const tcp::Address& address : chosen.value()) {
    require(address.is_offerable() && std::ranges::count(locator->addresses, address) > 0,
            "a route that was not offered, or that names no one host");
    routes.push_back({{}, to_string(address)});
  }
  return routes;
}

Bytes any_tcp_locator(Input& input) {
  constexpr std::array texts{"127.0.0.1", "192.0.2.1", "192.0.2.2",  "198.51.100.1",
                             "::1",       "fe80::1",   "2001:db8::1"};
  tcp::Locator locator{identity_of(static_cast<std::uint8_t>(input.below(3))).incarnation, {}};
  do {
    locator.addresses.push_back(tcp::parse_ip(input.among(texts), 1).value());
  } while (input.one_in(2));
  return tcp::pack_locator(locator);
}

Bytes any_address(Input& input) {
  if (input.one_in(16)) return input.bytes(200);
  UnpackedAddress address{identity_of(static_cast<std::uint8_t>(input.below(3))), {}};
  do {
    const auto transport = static_cast<TransportId>(input.below(4));
    const Bytes sound = transport == TransportId::tcp ? any_tcp_locator(input) : Bytes(16);
    address.locators.push_back(
        {transport, input.one_in(4) ? input.bytes(80) : input.damage(sound)});
  } while (input.one_in(2));
  Bytes packed = pack_address(address);
  packed.resize(packed.size() - 8);
  packed = input.damage(packed);
  const Token checksum = keyed_hash({}, {packed});
  append(packed, std::span(checksum).first(8));
  return input.damage(packed);
}

void try_address(const Bytes& packed) {
  Rig rig;
  rig.platform->shm.parse_locator = shm_routes;
  rig.platform->tcp.parse_locator = tcp_routes;
  const auto peer = rig.worker.insert(packed);
  const auto endpoint = rig.worker.connect(packed);
  require(peer.status() == endpoint.status(), "insert and connect disagree");
  if (!endpoint) {
    require(!endpoint.error().message.empty(), "an error has no message");
    return require_nothing_held(rig);
  }
  require(rig.worker.lookup(peer.value()).value() == packed, "the table has changed an address");
  const Request connected = rig.worker.connected(endpoint.value());
  for (ScriptedTransport* transport : {&rig.platform->shm, &rig.platform->tcp}) {
    while (!transport->dialed.empty()) {
      Party(rig, std::exchange(transport->dialed, {}).front()).fail(Status::unreachable);
    }
  }
  require(rig.worker.test(connected).status == Status::unreachable && rig.disconnects.size() <= 1,
          "a connection with no route left has not failed once");
  (void)rig.worker.test(rig.worker.close(endpoint.value()));
  require_nothing_held(rig);
}

}  // namespace
}  // namespace keel::detail::scripted

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  keel::detail::scripted::Input input(data, size);
  const keel::Address packed = keel::detail::scripted::any_address(input);
  keel::detail::scripted::try_address({packed.begin(), packed.end()});  // with no spare capacity
  return 0;
}
