// The verbs transport, for InfiniBand and RoCE.
#pragma once

#include <memory>

#include "transports/reactor.hpp"
#include "transports/transport.hpp"

namespace keel::detail::ib {

/// It looks for a NIC only at its first upgrade or region. `reactor` must outlive it.
[[nodiscard]] std::unique_ptr<Transport> make_transport(Reactor& reactor);

/// Whether it can be used on this host, and why.
[[nodiscard]] TransportInfo query(const Config& config);

}  // namespace keel::detail::ib
