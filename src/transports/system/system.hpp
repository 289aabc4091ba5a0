// The real platform. This folder is the only one that knows which transports there are.
#pragma once

#include "base/config.hpp"
#include "keel/diagnostics.hpp"
#include "transports/platform.hpp"

namespace keel::detail {

/// The platform of real clocks, shared memory, sockets and NICs. `config` must outlive it.
Result<std::unique_ptr<Platform>> make_system_platform(const Config& config);

/// Says of each transport whether it can be used on this host, and why.
[[nodiscard]] std::vector<TransportInfo> query_transports(const Config& config);

}  // namespace keel::detail
