// Numbers the rows of all state machines in one sequence.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base/step_observer.hpp"

namespace keel::detail::sim {

/// Such as "link: open + close -> draining".
[[nodiscard]] const std::vector<std::string>& transition_names();
/// The step's place in `transition_names`; none if `for_each_machine` lacks its machine.
[[nodiscard]] std::optional<std::size_t> transition_index(const Step& step);

}  // namespace keel::detail::sim
