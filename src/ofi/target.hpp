// Reads, writes and atomics, on the side that owns the memory.
#pragma once

#include "keel/operations.hpp"

namespace keel::ofi {

class Endpoint;

/// Carries out a peer's question, and answers it.
void serve(Endpoint& endpoint, const ActiveMessage& message);

}  // namespace keel::ofi
