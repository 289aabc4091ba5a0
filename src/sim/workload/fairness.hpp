// Checks that nothing starves. Each check runs without faults in a simulation of its own, and
// returns the violation that it finds, if any.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "sim/simulation.hpp"

namespace keel::detail::sim {

/// Keeps a lane full with one kind of traffic, and posts operations of other kinds beside it.
std::optional<std::string> check_lane_fairness(Simulation& simulation, std::uint64_t& operations);

/// Lets some peers gather eager credit and go idle, and then has a new one send.
std::optional<std::string> check_credit_fairness(Simulation& simulation, std::uint64_t& operations);

/// Checks that `pause_active` stops a sender within its window, and that nothing is lost.
[[nodiscard]] std::optional<std::string> check_back_pressure(Simulation& simulation,
                                                             std::uint64_t& operations);

}  // namespace keel::detail::sim
