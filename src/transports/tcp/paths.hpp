// The ways between the two sides of a bond: what each offers in the handshake, and the routes that
// the other makes of it. It makes no system call.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "transports/tcp/host.hpp"
#include "transports/transport.hpp"

namespace keel::detail::tcp {

/// What `Lane::addresses` holds.
struct Ends {
  Address own;
  Address peer;
};

/// An address at which a worker can be dialled. Those on one network link have the same number.
struct LinkAddress {
  Address address;
  std::uint8_t link = 0;
};

/// Numbers the links of `ranked`, which are addresses of `host`, and keeps the best that fit an
/// offer. Loopback addresses are left out.
[[nodiscard]] std::vector<LinkAddress> number_links(std::span<const Address> ranked,
                                                    const Host& host);

/// `addresses` all have the port `port`, which is zero if the worker has none open.
[[nodiscard]] Bytes pack_offer(const Ends& lane, std::uint16_t port,
                               std::span<const LinkAddress> addresses);

/// As `PortTransport::accept_paths`. A damaged offer gives no way but the one that was dialled.
[[nodiscard]] PeerPaths read_offer(const Ends& lane, ConstBytes offer, bool has_dialled,
                                   const Host& here);

/// The name of the link by which this host would send to an address; empty if it has no route.
using LinkFinder = std::function<std::string(const Address&)>;

/// As `PortTransport::join_routes`. `latest_peer` is the far end of the lane that has joined last.
/// Further links are taken only by `interfaces`, unless that is empty.
[[nodiscard]] std::vector<JoinRoute> list_join_routes(const PeerPaths& peer,
                                                      const Address& latest_peer, const Host& here,
                                                      const LinkFinder& find_link,
                                                      std::span<const std::string> interfaces);

}  // namespace keel::detail::tcp
