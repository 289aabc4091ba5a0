// Each atomic operation, on each type, does what a plain model says.
#include <bit>
#include <cmath>
#include <limits>

#include "support/regions.hpp"

namespace keel::test {
namespace {

KEEL_REGION_SCENARIOS(Atomics, every_setup());

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

template <class T>
T modelled(AtomicOp op, T word, T operand, T expected) {
  const auto bits = [](T value) { return std::bit_cast<BitsOf<T>>(value); };
  switch (op) {
    case AtomicOp::add:
      if constexpr (std::is_floating_point_v<T>) return word + operand;
      return std::bit_cast<T>(bits(word) + bits(operand));
    case AtomicOp::bit_and:
      return std::bit_cast<T>(bits(word) & bits(operand));
    case AtomicOp::bit_or:
      return std::bit_cast<T>(bits(word) | bits(operand));
    case AtomicOp::bit_xor:
      return std::bit_cast<T>(bits(word) ^ bits(operand));
    case AtomicOp::min:
      return std::min(word, operand);
    case AtomicOp::max:
      return std::max(word, operand);
    case AtomicOp::swap:
      return operand;
    case AtomicOp::compare_swap:
      return bits(word) == bits(expected) ? operand : word;
  }
  return word;
}

// Runs every operation on every pair of edge values. Each has its own word, between two guard words
// that must not change. All are posted at once, since a round trip for each would be slow under
// load.
template <class T>
void check_type(Role& me, const Accessor& remote, bool fetches) {
  using Limits = std::numeric_limits<T>;
  const std::array<T, 6> edges{0, 1, static_cast<T>(-3), 100, Limits::lowest(), Limits::max()};
  std::vector<T> initial;
  std::vector<T> wanted;
  std::vector<Atomic> operations;
  for (const AtomicOp op : {AtomicOp::add, AtomicOp::bit_and, AtomicOp::bit_or, AtomicOp::bit_xor,
                            AtomicOp::min, AtomicOp::max, AtomicOp::swap, AtomicOp::compare_swap}) {
    if (!Limits::is_integer && op >= AtomicOp::bit_and && op <= AtomicOp::bit_xor) continue;
    for (std::size_t pair = 0; pair < edges.size() * edges.size(); ++pair) {
      const T word = edges[pair / edges.size()];
      const T operand = edges[pair % edges.size()];
      const T expected = edges[pair % 5];
      initial.insert(initial.end(), {word, 7, 9});
      wanted.insert(wanted.end(), {modelled(op, word, operand, expected), 7, 9});
      operations.push_back(Atomic::of(op, operand, expected));
    }
  }
  EXPECT_EQ(remote.put(0, initial), Status::ok);
  EXPECT_EQ(me.worker.fence(me.peer), Status::ok);
  std::vector<T> fetched = initial;
  for (std::size_t index = 0; index < operations.size(); ++index) {
    if (fetches) fetched[3 * index] = 55;
    me.watch(me.worker.atomic(me.peer, remote.key, 3 * index * sizeof(T), operations[index],
                              fetches ? &fetched[3 * index] : nullptr));
  }
  EXPECT_EQ(remote.flush(), Status::ok);
  std::vector<T> found(initial.size());
  EXPECT_EQ(remote.get(0, found), Status::ok);
  EXPECT_EQ(found, wanted);
  EXPECT_EQ(fetched, initial);
}

TEST_P(Atomics, EachOperationOnEachTypeMatchesTheModel) {
  access(8 * kib, [](Role& me, const Accessor& remote) {
    for (const bool fetches : {true, false}) {
      check_type<std::uint32_t>(me, remote, fetches);
      check_type<std::int32_t>(me, remote, fetches);
      check_type<std::uint64_t>(me, remote, fetches);
      check_type<std::int64_t>(me, remote, fetches);
      check_type<float>(me, remote, fetches);
      check_type<double>(me, remote, fetches);
    }
  });
}

TEST_P(Atomics, FloatingPointCompareSwapComparesBitsAndMinIgnoresNotANumber) {
  access(8, [](Role& /*me*/, const Accessor& remote) {
    constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
    const auto before = [&](AtomicOp op, double operand, double expected = 0) {
      std::array<std::byte, 9> unaligned{};
      EXPECT_EQ(remote.atomic(0, Atomic::of(op, operand, expected), &unaligned[1]), Status::ok);
      double value = 0;
      std::memcpy(&value, &unaligned[1], sizeof value);
      return value;
    };
    EXPECT_EQ(before(AtomicOp::compare_swap, 1, -0.0), 0);
    EXPECT_EQ(before(AtomicOp::min, not_a_number), 0);
    EXPECT_EQ(before(AtomicOp::swap, not_a_number), 0);
    EXPECT_TRUE(std::isnan(before(AtomicOp::max, 5)));
    EXPECT_TRUE(std::isnan(before(AtomicOp::compare_swap, 2, not_a_number)));
    EXPECT_EQ(before(AtomicOp::add, 0), 2);
  });
}

}  // namespace
}  // namespace keel::test
