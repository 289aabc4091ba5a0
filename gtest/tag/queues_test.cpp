// The two matching queues, against a list that is searched from its start.
#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <random>
#include <vector>

#include "support/allocator.hpp"
#include "tag/sides.hpp"

namespace keel::detail {
namespace {

using test::AllocationFault;

/// Lets a queue swell and drain in turn, so that its indexes are made, changed and given up.
template <class Side>
class RandomUse {
 public:
  RandomUse(std::uint32_t seed, AllocationFault& shortage) : seed_(seed), shortage_(shortage) {}

  /// Returns the number of matches.
  int run(int steps, int period) {
    for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
      const bool swells = step % period < period * 2 / 5;
      const auto choice = chance_() % 10;
      if (choice < (swells ? 7U : 1U)) {
        Entry& entry = model_.emplace_back();
        shortage_.during([&] { side_.push(entry, any_wish(), any_message()); });
      } else if (choice % 2 == 0) {
        match();
      } else if (!model_.empty()) {
        remove(std::next(model_.begin(), static_cast<std::ptrdiff_t>(chance_() % model_.size())));
      }
    }
    return matches_;
  }

 private:
  using Entry = typename Side::Entry;

  Tag any_tag() { return (chance_() % (Tag{4} << seed_ % 8)) | Tag{chance_() % 2} << 63; }
  // Endpoints and worker keys share their numbers, and some messages have no worker key.
  Sent any_message() { return {any_tag(), Endpoint{1 + chance_() % 3}, Endpoint{chance_() % 3}}; }
  // A third of the seeds use a few masks, a third any mask, and the others both.
  Wish any_wish() {
    constexpr std::array<Tag, 4> masks{~Tag{0}, 0xff, ~Tag{1}, 0};
    const bool is_usual = chance_() % 2 >= seed_ % 3;
    const Tag mask = is_usual ? masks.at(chance_() % (1 + seed_ % 4)) : (chance_() | chance_());
    if (chance_() % 3 == 0) return {any_tag(), mask};
    return {any_tag(), mask, Endpoint{1 + chance_() % 3},
            chance_() % 2 == 0 ? SourceKind::endpoint : SourceKind::worker};
  }

  void match() {
    const Wish wish = any_wish();
    const Sent sent = any_message();
    const auto oldest = std::ranges::find_if(
        model_, [&](const Entry& entry) { return Side::matches(entry, wish, sent); });
    const Entry* found = shortage_.during([&] { return side_.find(wish, sent); });
    ASSERT_EQ(found, oldest == model_.end() ? nullptr : &*oldest) << "seed " << seed_;
    if (found == nullptr) return;
    ++matches_;
    remove(oldest);
  }

  void remove(typename std::list<Entry>::iterator entry) {
    shortage_.during([&] { side_.queue.remove(*entry); });
    model_.erase(entry);
  }

  std::uint32_t seed_;
  AllocationFault& shortage_;
  std::mt19937_64 chance_{seed_};
  Side side_;
  std::list<Entry> model_;
  int matches_ = 0;
};

template <class Side>
class Queues : public testing::Test {};
TYPED_TEST_SUITE(Queues, Sides, );

TYPED_TEST(Queues, FindTheOldestMatch) {
  for (std::uint32_t seed = 0; seed < 24; ++seed) {
    AllocationFault none(SIZE_MAX, AllocationFault::Kind::single);
    EXPECT_GT(RandomUse<TypeParam>(seed, none).run(6000, 1500), 50);
  }
}

TYPED_TEST(Queues, FindTheOldestMatchWhicheverAllocationFails) {
  for (const std::uint32_t seed : {3, 4, 5}) {
    const std::size_t struck = test::fail_each_allocation([&](AllocationFault& shortage) {
      RandomUse<TypeParam>(seed, shortage).run(500, 500);
      return !testing::Test::HasFailure();
    });
    EXPECT_GT(struck, 10U);
  }
}

// Large tables look ahead, up to both ends of their keys, and shrink as they drain.
TYPED_TEST(Queues, MatchDeepInEitherOrderAndFillAgain) {
  constexpr std::size_t depth = 5000;
  TypeParam side;
  std::vector<typename TypeParam::Entry> entries(depth);
  const auto wish_of = [](Tag tag) { return Wish{tag, tag % 2 == 0 ? ~Tag{0} : 0xffff}; };
  for (const bool reversed : {true, false}) {
    for (Tag tag = 0; tag < depth; ++tag) side.push(entries[tag], wish_of(tag), {tag});
    // In one of the two rounds there is no memory for the smaller table.
    AllocationFault shortage(reversed ? SIZE_MAX : 0, AllocationFault::Kind::lasting);
    for (std::size_t step = 0; step < depth; ++step) {
      const Tag tag = ((reversed ? depth - step : step) + depth / 2) % depth;
      ASSERT_EQ(side.find(wish_of(tag), {tag}), &entries[tag]);
      shortage.during([&] { side.queue.remove(entries[tag]); });
      ASSERT_EQ(side.find(wish_of(tag), {tag}), nullptr);
    }
    EXPECT_EQ(shortage.has_fired(), !reversed);
  }
}

TYPED_TEST(Queues, GiveTheirMemoryBackAlthoughAFewEntriesStay) {
  constexpr std::size_t depth = 30'000;
  constexpr std::size_t staying_one_in = 3000;
  TypeParam side;
  std::vector<typename TypeParam::Entry> entries(depth);
  const auto wish_of = [](Tag tag) { return Wish{tag, (tag % 16) << 32 | 0xffffffff}; };
  const std::size_t before_bytes = test::allocated_bytes();
  for (Tag tag = 0; tag < depth; ++tag) side.push(entries[tag], wish_of(tag), {tag});
  for (Tag tag = 0; tag < depth; ++tag) ASSERT_EQ(side.find(wish_of(tag), {tag}), &entries[tag]);
  EXPECT_GT(test::allocated_bytes(), before_bytes + 1'000'000);
  for (Tag tag = 0; tag < depth; ++tag) {
    if (tag % staying_one_in != 0) side.queue.remove(entries[tag]);
  }
  EXPECT_LT(test::allocated_bytes(), before_bytes + 100'000);
  for (Tag tag = 0; tag < depth; tag += staying_one_in) {
    EXPECT_EQ(side.find(wish_of(tag), {tag}), &entries[tag]);
  }
}

TEST(KeyedQueues, APushThatRunsOutOfMemoryHasNoEffect) {
  struct Node {
    std::array<QueueLink<Node>, 1> links;
    bool is_in = false;
  };
  const auto key_of = [](Tag tag) { return Wish{tag, ~Tag{0}}.key(); };
  const std::size_t struck = test::fail_each_allocation([&](AllocationFault& shortage) {
    KeyedQueues<Node> table(1);
    std::vector<Node> nodes(100);
    for (Tag tag = 0; tag < nodes.size(); ++tag) {
      try {
        shortage.during([&] { table.push(key_of(tag), nodes[tag]); });
        nodes[tag].is_in = true;
      } catch (const std::bad_alloc&) {
        EXPECT_TRUE(shortage.has_fired());
      }
    }
    for (Tag tag = 0; tag < nodes.size(); ++tag) {
      EXPECT_EQ(table.oldest(key_of(tag)), nodes[tag].is_in ? &nodes[tag] : nullptr);
    }
    return !HasFailure();
  });
  EXPECT_GT(struck, 10U);
}

}  // namespace
}  // namespace keel::detail
