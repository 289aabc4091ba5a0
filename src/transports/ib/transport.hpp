// The verbs transport, for InfiniBand and RoCE.
#pragma once

#include <memory>

#include "transports/rdma.hpp"
#include "transports/reactor.hpp"

namespace keel::detail::ib {

/// It looks for no device until it is used. `reactor` must outlive it.
[[nodiscard]] std::unique_ptr<Rdma> make_transport(Reactor& reactor);

/// Whether it can be used on this host, and why.
[[nodiscard]] TransportInfo query(const Config& config);

}  // namespace keel::detail::ib
