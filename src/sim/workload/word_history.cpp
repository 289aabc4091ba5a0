// Searches the orders of a word's events. It does not reuse the arithmetic that is under test.
#include "sim/workload/word_history.hpp"

#include <bit>
#include <set>

#include "base/assert.hpp"
#include "mem/atomics.hpp"

namespace keel::detail::sim {
namespace {

template <class Value, class Bits>
std::uint64_t result_as(std::uint64_t before, const Atomic& atomic) {
  const auto bits = static_cast<Bits>(before);
  const auto operand_bits = static_cast<Bits>(atomic.operand);
  const auto value = std::bit_cast<Value>(bits);
  const auto operand = std::bit_cast<Value>(operand_bits);
  switch (atomic.op) {
    case AtomicOp::add:
      if constexpr (std::is_floating_point_v<Value>) return std::bit_cast<Bits>(value + operand);
      return static_cast<Bits>(bits + operand_bits);
    case AtomicOp::bit_and:
      return bits & operand_bits;
    case AtomicOp::bit_or:
      return bits | operand_bits;
    case AtomicOp::bit_xor:
      return bits ^ operand_bits;
    case AtomicOp::min:
      return operand < value ? operand_bits : bits;
    case AtomicOp::max:
      return operand > value ? operand_bits : bits;
    case AtomicOp::swap:
      break;
    case AtomicOp::compare_swap:
      return bits == static_cast<Bits>(atomic.expected) ? operand_bits : bits;
  }
  return operand_bits;
}

std::uint64_t result_of(std::uint64_t before, const Atomic& atomic) {
  // In the order of `AtomicType`.
  constexpr std::array by_type{
      result_as<std::uint32_t, std::uint32_t>, result_as<std::int32_t, std::uint32_t>,
      result_as<std::uint64_t, std::uint64_t>, result_as<std::int64_t, std::uint64_t>,
      result_as<float, std::uint32_t>,         result_as<double, std::uint64_t>};
  return by_type.at(static_cast<std::size_t>(atomic.type))(before, atomic);
}

// Returns the word after the event, or nothing if the event saw a different value.
std::optional<std::uint64_t> word_after(std::uint64_t word, const WordEvent& event) {
  const bool is_half = event.atomic && width_bytes(event.atomic->type) == 4;
  const std::uint64_t mask = is_half ? 0xffff'ffff : ~std::uint64_t{0};
  const int shift = event.high_half ? 32 : 0;
  const std::uint64_t before = (word >> shift) & mask;
  if (event.seen.value_or(before) != before) return std::nullopt;
  if (!event.atomic) return word;
  return (word & ~(mask << shift)) | (result_of(before, *event.atomic) << shift);
}

struct OrderSearch {
  std::span<const WordEvent> events;
  std::set<std::pair<std::uint64_t, std::uint64_t>> dead_ends{};

  // NOLINTNEXTLINE(misc-no-recursion): one level for each event
  bool can_go_on(std::uint64_t placed, std::uint64_t word) {
    if (placed == (std::uint64_t{1} << events.size()) - 1) return true;
    if (dead_ends.contains({placed, word})) return false;
    for (std::size_t index = 0; index < events.size(); ++index) {
      const WordEvent& event = events[index];
      const std::uint64_t with_it = placed | (std::uint64_t{1} << index);
      if (with_it == placed || (event.follows & ~placed) != 0) continue;
      const std::optional<std::uint64_t> next = word_after(word, event);
      if (next && can_go_on(with_it, *next)) return true;
      if (!event.certain && can_go_on(with_it, word)) return true;
    }
    dead_ends.emplace(placed, word);
    return false;
  }
};

}  // namespace

bool has_an_order(std::span<const WordEvent> events) {
  KEEL_ASSERT(events.size() < 64);
  return OrderSearch{events}.can_go_on(0, 0);
}

}  // namespace keel::detail::sim
