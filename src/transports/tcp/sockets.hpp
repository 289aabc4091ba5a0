// Opens TCP sockets, and sets their options. All are non-blocking and close on exec.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/descriptor.hpp"
#include "keel/operations.hpp"
#include "transports/tcp/address.hpp"

namespace keel::detail::tcp {

/// Sockets that listen on one port.
struct Binding {
  std::vector<Descriptor> sockets;
  std::vector<Address> addresses;  // one for each socket, with the port

  [[nodiscard]] std::uint16_t port() const { return addresses.front().port; }
};

/// Listens on those of `addresses` that this host has, which must be at least one.
Result<Binding> listen_on(std::span<const Address> addresses, std::uint16_t port);
/// Listens on every address, of IPv4 alone if the host has no IPv6.
Result<Binding> listen_everywhere(std::uint16_t port);

/// A socket on which `connect` is under way.
Result<Descriptor> start_connecting(const Address& peer);
/// Why a connection to `peer` could not be made, from the system's code.
[[nodiscard]] Error connect_error(const Address& peer, int code);

void set_up_data_socket(const Descriptor& socket, const Address& peer, Duration peer_timeout);
void set_up_sentinel_socket(const Descriptor& socket, Duration peer_timeout);

/// Both give the unspecified address if the socket has none.
[[nodiscard]] Address local_address(const Descriptor& socket);
[[nodiscard]] Address peer_address(const Descriptor& socket);

/// Closing a socket with unread input resets it, which would destroy what it has yet to send.
void discard_input(const Descriptor& socket);

}  // namespace keel::detail::tcp
