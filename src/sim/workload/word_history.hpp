// Checks that the atomics and reads on one word are linearizable: that one order explains them all.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "keel/memory.hpp"

namespace keel::detail::sim {

/// An atomic or a read on a 64-bit word, which starts as zero.
struct WordEvent {
  std::optional<Atomic> atomic{};  // empty for a read of the whole word
  bool high_half = false;          // for a 32-bit atomic
  std::optional<std::uint64_t> seen{};
  /// False if the event may or may not have taken effect.
  bool certain = true;
  /// Bit i is set if event i cannot come after this one.
  std::uint64_t follows = 0;
};

/// Takes fewer than 64 events. The search time grows with the factorial of the number of atomics.
[[nodiscard]] bool has_an_order(std::span<const WordEvent> events);

}  // namespace keel::detail::sim
