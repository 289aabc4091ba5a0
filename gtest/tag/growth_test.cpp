// How the work of matching grows when every receive has a mask of its own.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "tag/sides.hpp"

namespace keel::detail {
namespace {

/// A way to make pairs of a receive and a message. Each matches only its partner.
struct Shape {
  const char* name;
  Wish (*wish)(Tag number);
  Sent (*sent)(Tag number);
};

constexpr Tag low_half = 0xffffffff;
constexpr std::array<Shape, 5> shapes{{
    {"the number is low, under a mask whose high bits count up",
     [](Tag n) {
       return Wish{n, n << 32 | low_half};
     },
     [](Tag n) { return Sent{n}; }},
    {"the number is high, over a mask whose low bits are random",
     [](Tag n) {
       return Wish{n << 32, scramble(n) | ~low_half};
     },
     [](Tag n) { return Sent{n << 32}; }},
    {"the number is in the middle of random bits",
     [](Tag n) {
       return Wish{(scramble(~n) & ~0xfffff000000) | n << 24, scramble(n) | 0xfffff000000};
     },
     [](Tag n) { return Sent{(scramble(~n) & ~0xfffff000000) | n << 24}; }},
    {"only the endpoints differ",
     [](Tag n) {
       return Wish{0, scramble(n), Endpoint{n + 1}};
     },
     [](Tag n) {
       return Sent{0, Endpoint{n + 1}};
     }},
    {"only the worker keys differ",
     [](Tag n) {
       return Wish{0, scramble(n), Endpoint{n + 1}, SourceKind::worker};
     },
     [](Tag n) {
       return Sent{0, Endpoint{1}, Endpoint{n + 1}};
     }},
}};

enum class Order { forward, reverse, random };

std::vector<Tag> numbers_in(Order order, std::size_t count) {
  std::vector<Tag> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (order == Order::reverse) std::ranges::reverse(numbers);
  if (order == Order::random) std::ranges::shuffle(numbers, std::mt19937(count));
  return numbers;
}

template <class Side>
class Growth : public testing::Test {
 protected:
  using Entry = typename Side::Entry;
  static constexpr std::size_t depth = 8000;
  // A scan takes thousands of steps at that depth, and a balanced tree a few times 13.
  static constexpr std::uint64_t most_steps_each = 200;

  /// Every other search finds nothing, and a quarter of the entries are cancelled.
  static std::uint64_t steps_each(const Shape& shape, Order order, std::size_t count) {
    Side side;
    std::vector<Entry> entries(count);
    for (Tag n = 0; n < count; ++n) side.push(entries[n], shape.wish(n), shape.sent(n));
    for (const Tag n : numbers_in(order, count)) {
      const bool is_right = side.find(shape.wish(n + count), shape.sent(n + count)) == nullptr &&
                            (n % 4 == 0 || side.find(shape.wish(n), shape.sent(n)) == &entries[n]);
      if (!is_right) return UINT64_MAX;
      side.queue.remove(entries[n]);
    }
    return side.queue.tree_steps() / count;
  }
};
TYPED_TEST_SUITE(Growth, Sides, );

TYPED_TEST(Growth, DistinctMasksCostAboutTheLogarithmOfTheDepth) {
  for (const Shape& shape : shapes) {
    for (const Order order : {Order::forward, Order::reverse, Order::random}) {
      EXPECT_LT(this->steps_each(shape, order, this->depth), this->most_steps_each)
          << shape.name << ", order " << static_cast<int>(order);
    }
  }
}

// No bit is in every mask, so a search must take several branches.
TYPED_TEST(Growth, WhollyRandomMasksCostFarLessThanAScan) {
  const Shape shape{"",
                    [](Tag n) {
                      return Wish{scramble(~n), scramble(n) | scramble(n << 32)};
                    },
                    [](Tag n) { return Sent{scramble(~n)}; }};
  EXPECT_LT(this->steps_each(shape, Order::random, this->depth), this->depth / 16);
}

TYPED_TEST(Growth, AnEntryThatComesAndGoesDoesNotPayForThoseThatStay) {
  TypeParam side;
  std::vector<typename TypeParam::Entry> entries(2 * this->depth);
  for (Tag n = 0; n < entries.size(); ++n) {
    const Tag tag = n < this->depth ? 0 : 1;
    const Wish wish{tag, n << 1 | 1};
    side.push(entries[n], wish, {tag});
    if (tag == 0) continue;
    ASSERT_EQ(side.find(wish, {tag}), &entries[n]);
    side.queue.remove(entries[n]);
  }
  EXPECT_LT(side.queue.tree_steps() / this->depth, this->most_steps_each);
}

TEST(GrowthOfProbes, TheTreeFollowsProbesThatTurnToOtherBits) {
  constexpr Tag depth = 8000;
  UnexpectedSide side;
  std::vector<UnexpectedSide::Entry> entries(depth);
  const auto tag_of = [](Tag n) { return (scramble(n) << 32) | n; };
  for (Tag n = 0; n < depth; ++n) side.push(entries[n], {}, {tag_of(n)});
  for (const Tag half : {low_half, ~low_half}) {
    for (const Tag n : numbers_in(Order::random, depth)) {
      ASSERT_EQ(side.find({tag_of(n), half | (n % 64) << 20}, {}), &entries[n]);
    }
  }
  EXPECT_LT(side.queue.tree_steps() / depth, 500U);
}

}  // namespace
}  // namespace keel::detail
