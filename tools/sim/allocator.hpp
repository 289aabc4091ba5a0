// keel-sim's allocator, which fails an allocation when the simulator says so.
#pragma once

#include <cstdint>

namespace keel::tools {

/// How many allocation failures the simulator has injected.
[[nodiscard]] std::uint64_t failed_allocations() noexcept;

}  // namespace keel::tools
