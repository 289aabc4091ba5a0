// The two matching queues, against a list that is searched from its start.
#include <gtest/gtest.h>

#include <list>
#include <random>
#include <vector>

#include "tag/posted_queue.hpp"
#include "tag/unexpected_queue.hpp"

namespace keel::detail {
namespace {

struct Wish {
  Tag tag;
  Tag mask;
  Endpoint source;

  [[nodiscard]] MatchKey key() const { return {tag & mask, mask, source}; }
  [[nodiscard]] bool is_met_by(Tag sent, Endpoint sender) const {
    return ((sent ^ tag) & mask) == 0 && (source == Endpoint::none || source == sender);
  }
};

class Queues : public testing::TestWithParam<std::uint32_t> {
 protected:
  static constexpr int steps = 8000;

  Tag any_tag() { return (chance_() % (Tag{4} << GetParam() % 8)) | Tag{chance_() % 2} << 63; }
  Endpoint any_source() { return Endpoint{1 + chance_() % 3}; }
  // There are more patterns than the unexpected queue has indexes.
  Wish any_wish() {
    constexpr std::array<Tag, 4> masks{~Tag{0}, 0xff, ~Tag{1}, 0};
    return {any_tag(), masks.at(chance_() % (1 + GetParam() % masks.size())),
            chance_() % 2 == 0 ? Endpoint::none : any_source()};
  }

  /// Lets the queue swell and drain in turn, so that its tables grow, shift and are given up.
  template <class Queue, class Item, class Push, class Find>
  void exercise(Queue& queue, std::list<Item>& model, Push push, Find find) {
    int matches = 0;
    for (int step = 0; step < steps && !HasFailure(); ++step) {
      const bool swells = step % 1000 < 400;
      const auto choice = chance_() % 10;
      auto leaving = model.end();
      if (choice < (swells ? 7U : 1U)) {
        push();
      } else if (choice % 2 == 0) {
        leaving = find();
        matches += leaving == model.end() ? 0 : 1;
      } else if (!model.empty()) {
        leaving = std::next(model.begin(), static_cast<std::ptrdiff_t>(chance_() % model.size()));
      }
      if (leaving == model.end()) continue;
      queue.remove(*leaving);
      model.erase(leaving);
    }
    EXPECT_GT(matches, 50);
  }

 private:
  std::mt19937 chance_{GetParam()};
};

TEST_P(Queues, AMessageFindsTheOldestReceiveThatAcceptsIt) {
  struct Receive : PostedEntry {
    Wish wish;
  };
  PostedQueue queue(GetParam());
  std::list<Receive> model;
  const auto push = [&] {
    Receive& receive = model.emplace_back();
    receive.wish = any_wish();
    queue.push(receive, receive.wish.key());
  };
  exercise(queue, model, push, [&] {
    const Tag tag = any_tag();
    const Endpoint source = any_source();
    const auto oldest = std::find_if(model.begin(), model.end(), [&](const Receive& each) {
      return each.wish.is_met_by(tag, source);
    });
    EXPECT_EQ(queue.find(tag, source), oldest == model.end() ? nullptr : &*oldest);
    return oldest;
  });
}

TEST_P(Queues, AReceiveFindsTheOldestMessageThatItAccepts) {
  UnexpectedQueue queue(GetParam());
  std::list<UnexpectedEntry> model;
  const auto push = [&] { queue.push(model.emplace_back(), any_tag(), any_source()); };
  exercise(queue, model, push, [&] {
    const Wish wish = any_wish();
    const auto oldest = std::find_if(model.begin(), model.end(), [&](const UnexpectedEntry& each) {
      return wish.is_met_by(each.tag, each.source);
    });
    EXPECT_EQ(queue.find(wish.key()), oldest == model.end() ? nullptr : &*oldest);
    return oldest;
  });
}

// Large tables look ahead, up to both ends of their keys.
TEST(DeepQueues, MatchInEitherOrderAndFillAgain) {
  constexpr std::size_t depth = 5000;
  PostedQueue posted(1);
  UnexpectedQueue unexpected(2);
  std::vector<PostedEntry> receives(depth);
  std::vector<UnexpectedEntry> messages(depth);
  const auto key_of = [](Tag tag) { return MatchKey{tag, tag % 2 == 0 ? ~Tag{0} : 0xffff, {}}; };
  for (const bool reversed : {true, false}) {
    for (Tag tag = 0; tag < depth; ++tag) {
      posted.push(receives[tag], key_of(tag));
      unexpected.push(messages[tag], tag, Endpoint{1});
    }
    for (std::size_t step = 0; step < depth; ++step) {
      const Tag tag = ((reversed ? depth - step : step) + depth / 2) % depth;
      ASSERT_EQ(posted.find(tag, Endpoint{1}), &receives[tag]);
      ASSERT_EQ(unexpected.find(key_of(tag)), &messages[tag]);
      posted.remove(receives[tag]);
      unexpected.remove(messages[tag]);
      ASSERT_EQ(posted.find(tag, Endpoint{1}), nullptr);
    }
    EXPECT_TRUE(unexpected.empty());
  }
}

INSTANTIATE_TEST_SUITE_P(Seed, Queues, testing::Range(0U, 8U));

}  // namespace
}  // namespace keel::detail
