// The stage on which each part is a task in a simulated world.
#pragma once

#include <string>

#include "support/launcher.hpp"

namespace keel::test {

void run_in_simulator(std::span<const Participant> parts);

/// Each part has a host of its own there, at which the others find its listeners.
[[nodiscard]] inline std::string simulated_host(std::size_t part) {
  return "part" + std::to_string(part);
}

}  // namespace keel::test
