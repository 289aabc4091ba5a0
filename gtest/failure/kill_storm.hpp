// Kills peer after peer of one survivor, in the handshake and amid traffic.
#pragma once

#include <cstdint>

#include "support/scenario.hpp"

namespace keel::test {

/// Checks every payload and status, that the survivor does not grow, and that its one lasting peer
/// is served throughout.
void run_kill_storm(const TestSetup& setup, std::size_t kill_count, std::uint64_t seed);

}  // namespace keel::test
