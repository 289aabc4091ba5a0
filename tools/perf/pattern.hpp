// Payloads that can be checked: each depends on its message's number and on the position in it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "keel/buffers.hpp"

namespace keel::perf {

void fill_pattern(MutableBytes payload, std::uint64_t sequence) noexcept;

/// The offset of the first byte that differs from what `fill_pattern` writes, if there is one.
[[nodiscard]] std::optional<std::size_t> find_mismatch(ConstBytes payload,
                                                       std::uint64_t sequence) noexcept;

}  // namespace keel::perf
