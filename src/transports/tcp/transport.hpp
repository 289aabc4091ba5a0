// The TCP transport.
#pragma once

#include <memory>

#include "transports/reactor.hpp"
#include "transports/transport.hpp"

namespace keel::detail::tcp {

/// It opens nothing until it is used. `reactor` must outlive it.
[[nodiscard]] std::unique_ptr<PortTransport> make_transport(Reactor& reactor);

/// Whether it can be used on this host, and why.
[[nodiscard]] TransportInfo query(const Config& config);

}  // namespace keel::detail::tcp
