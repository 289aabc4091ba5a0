// Turns `host:port` into routes without blocking the worker.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "transports/reactor.hpp"
#include "transports/tcp/address.hpp"
#include "transports/transport.hpp"

namespace keel::detail::tcp {

/// A route's target is the bytes of its `Address`.
[[nodiscard]] std::vector<Route> to_routes(std::span<const Address> addresses);

/// As `PortTransport::resolve`.
Result<std::unique_ptr<Lookup>> start_lookup(Reactor& reactor, std::string_view host_port,
                                             LookupHandler handler);

}  // namespace keel::detail::tcp
