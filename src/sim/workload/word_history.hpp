// Whether the atomics on one word, and what was seen of it, fit into a single order.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "keel/memory.hpp"

namespace keel::detail::sim {

/// Something that happened to a 64-bit word, which starts as zero.
struct WordEvent {
  std::optional<Atomic> atomic{};  // none if all of the word was read
  bool high_half = false;          // for a 32-bit atomic
  std::optional<std::uint64_t> seen{};
  /// Otherwise it may or may not have taken effect.
  bool certain = true;
  /// A bit for each event that cannot come after it.
  std::uint64_t follows = 0;
};

/// There are fewer than 64 events. The search grows with the factorial of the atomics among them.
[[nodiscard]] bool has_an_order(std::span<const WordEvent> events);

}  // namespace keel::detail::sim
