// Says in words why wireup has chosen an endpoint's transport.
#pragma once

#include <map>

#include "transports/platform.hpp"

namespace keel::detail {

/// The last failure of each transport, by the transport's name.
using TransportFailures = std::map<std::string_view, std::string>;

[[nodiscard]] std::string explain_connected(Platform& platform, std::string_view chosen,
                                            const TransportFailures& failures);
/// The acceptor knows less. `declined` is why it has declined an upgrade, or empty.
[[nodiscard]] std::string explain_accepted(Platform& platform, std::string_view chosen,
                                           const std::string& declined);

}  // namespace keel::detail
