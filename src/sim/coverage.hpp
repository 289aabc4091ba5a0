// Numbers the rows of all state machines in one sequence.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "transports/platform.hpp"

namespace keel::detail::sim {

/// Such as "link: open + close -> draining".
[[nodiscard]] const std::vector<std::string>& transition_names();
/// The step's place in `transition_names`.
[[nodiscard]] std::size_t transition_index(const Step& step);

}  // namespace keel::detail::sim
