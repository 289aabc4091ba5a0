// This host's identity and network interfaces.
#pragma once

#include <string>
#include <vector>

#include "base/crypto.hpp"
#include "transports/tcp/address.hpp"

namespace keel::detail::tcp {

/// One address of an interface that is up.
struct Interface {
  std::string name;
  Address address;
  Address mask;
  bool has_carrier = true;
};

struct Host {
  /// Equal in all processes that share a loopback interface. All zeros if it is unknown.
  Token identity{};
  /// Only those addresses that can be offered to a peer.
  std::vector<Interface> interfaces;
};

/// Describes the network namespace of the calling thread.
Result<Host> describe_host();

/// The interface that has `address`, or null.
[[nodiscard]] const Interface* find_interface(const Host& host, const Address& address);
/// The interface's name without its alias, as in "eth0" for "eth0:1".
[[nodiscard]] std::string link_name(const Interface& interface);
[[nodiscard]] bool shares_subnet(const Address& address, const Interface& interface);
/// Whether `address` is on a subnet to which `host` is directly connected.
[[nodiscard]] bool is_on_subnet(const Address& address, const Host& host);

/// The addresses of the interfaces called `names`, or of all if there are no names. Never none.
Result<std::vector<Address>> select_addresses(const Host& host,
                                              const std::vector<std::string>& names);

}  // namespace keel::detail::tcp
