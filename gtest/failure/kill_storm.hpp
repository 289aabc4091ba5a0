// Kills the peers of one survivor, one after another, during the handshake and during traffic.
#pragma once

#include <cstdint>

#include "support/scenario.hpp"

namespace keel::test {

/// Checks every payload and status, that the survivor's memory does not grow, and that the one peer
/// which is never killed is served throughout.
void run_kill_storm(const TestSetup& setup, std::size_t kill_count, std::uint64_t seed);

}  // namespace keel::test
