// The launcher that runs each participant as a task in a simulated world.
#pragma once

#include <string>

#include "support/launcher.hpp"

namespace keel::test {

void run_in_simulator(std::span<const Participant> participants);

/// Each participant has a simulated host of its own, on which the others reach its listeners.
[[nodiscard]] inline std::string simulated_host(std::size_t participant) {
  return "part" + std::to_string(participant);
}

}  // namespace keel::test
