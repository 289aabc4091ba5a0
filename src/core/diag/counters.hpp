// The tables of a worker's counters and of an endpoint's, with their names and meanings.
#pragma once

#include <optional>
#include <vector>

#include "core/wireup/wireup.hpp"
#include "keel/metrics.hpp"

namespace keel::detail {

[[nodiscard]] std::vector<Counter> read_counters(Wireup& wireup);
/// Unless it is a sum over the endpoints, this takes constant time. It allocates nothing.
[[nodiscard]] std::optional<std::uint64_t> read_counter(Wireup& wireup, std::string_view name);
[[nodiscard]] EndpointMetrics read_endpoint_metrics(WorkerEndpoint& endpoint);
[[nodiscard]] std::vector<EndpointMetrics> read_endpoint_metrics(Wireup& wireup);

}  // namespace keel::detail
