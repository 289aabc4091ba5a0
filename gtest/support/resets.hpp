// Resets this process's TCP connections from outside Keel, as a firewall or `ss --kill` would.
#pragma once

#include <cstddef>

namespace keel::test {

/// Both ends of each established connection see the reset. Returns how many there were.
std::size_t reset_tcp_connections();

}  // namespace keel::test
