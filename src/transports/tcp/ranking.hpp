// Orders a host's addresses by how likely each is to lead a peer here, since not all may fit into a
// worker's address.
#pragma once

#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "transports/tcp/host.hpp"

namespace keel::detail::tcp {

/// What the kernel says of the interfaces, beyond their addresses. The names are without an alias.
struct Topology {
  using Links = std::set<std::pair<std::string, Family>>;

  Links with_default_route;
  Links with_gateway;  // for any route
  std::set<std::string> bridges;
};

/// What it cannot find out is left empty.
[[nodiscard]] Topology read_topology(const Host& host);

struct Ranking {
  std::vector<Address> addresses;  // the best first
  /// How many at the front are likely to work from another host. The rest have no carrier, or
  /// belong to a bridge with no route, which leads only to this host's containers.
  std::size_t likely_count = 0;
};

[[nodiscard]] Ranking rank_addresses(std::span<const Address> addresses, const Host& host,
                                     const Topology& topology);

}  // namespace keel::detail::tcp
