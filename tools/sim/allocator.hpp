// The tool's own operator new, which fails when the simulator says so.
#pragma once

#include <cstdint>

namespace keel::tools {

/// How many allocations have failed at the simulator's wish.
[[nodiscard]] std::uint64_t failed_allocations() noexcept;

}  // namespace keel::tools
