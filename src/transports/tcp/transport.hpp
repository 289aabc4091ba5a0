// The TCP transport.
#pragma once

#include <memory>

#include "transports/reactor.hpp"
#include "transports/transport.hpp"

namespace keel::detail::tcp {

/// It opens nothing until it is used. `reactor` must outlive it.
[[nodiscard]] std::unique_ptr<PortTransport> make_transport(Reactor& reactor);

}  // namespace keel::detail::tcp
