// An ID finds its own object, and nothing once that has gone.
#include "base/id_map.hpp"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

namespace keel::detail {
namespace {

enum class ThingId : std::uint64_t {};

struct Thing : NonMovable {
  Thing(ThingId own_id, int& live_count) noexcept : id(own_id), live(live_count) { ++live; }
  ~Thing() { --live; }

  ThingId id;
  int& live;
};

using Things = IdMap<Thing, ThingId>;

TEST(IdMap, AnOldIdIsStaleAlsoOnceItsSlotIsInUseAgain) {
  int live = 0;
  Things things(0);
  Thing* first = things.create(live);
  const ThingId old = first->id;
  EXPECT_FALSE(things.is_stale(old));
  things.destroy(*first);
  EXPECT_EQ(things.find(old), nullptr);
  Thing* second = things.create(live);
  EXPECT_EQ(second, first);
  EXPECT_EQ(things.find(old), nullptr);
  EXPECT_TRUE(things.is_stale(old));
  EXPECT_EQ(things.find(second->id), second);
}

TEST(IdMap, TrimmingFreesEmptyChunksAndNeverRepeatsAnId) {
  int live = 0;
  Things things(0);
  std::set<ThingId> issued;
  std::vector<ThingId> kept;
  for (int round = 0; round < 3; ++round) {
    std::vector<Thing*> burst(20'000);
    for (Thing*& thing : burst) {
      thing = things.create(live);
      ASSERT_TRUE(issued.insert(thing->id).second);
    }
    EXPECT_EQ(things.trim(), 0U);
    for (std::size_t index = 0; index < burst.size(); ++index) {
      if (index % 1000 == 999) {
        kept.push_back(burst[index]->id);
      } else {
        things.destroy(*burst[index]);
      }
    }
    EXPECT_GT(things.trim(), 15'000 * sizeof(Thing));
    EXPECT_EQ(live, std::ssize(kept));
    const auto is_found = [&](ThingId id) { return things.find(id) != nullptr; };
    EXPECT_EQ(std::ranges::count_if(issued, is_found), std::ssize(kept));
    EXPECT_TRUE(std::ranges::all_of(kept, is_found));
    EXPECT_FALSE(is_found(ThingId{0}));
  }
}

TEST(IdMap, AnIdThatWasNeverIssuedIsNeitherFoundNorStale) {
  int live = 0;
  for (const std::uint32_t salt : {0U, 77U, UINT32_MAX}) {
    Things things(salt);
    EXPECT_EQ(things.find(ThingId{0}), nullptr);
    const auto id = static_cast<std::uint64_t>(things.create(live)->id);
    for (const std::uint64_t other : {std::uint64_t{0}, id + 1, id + 1000, id + Things::capacity,
                                      id - Things::capacity, ~std::uint64_t{0}}) {
      EXPECT_EQ(things.find(ThingId{other}), nullptr);
      EXPECT_FALSE(things.is_stale(ThingId{other}));
    }
  }
}

TEST(IdMap, RandomUseAgreesWithAnOrdinaryMap) {
  int live = 0;
  {
    Things things(5);
    std::map<ThingId, Thing*> model;
    std::vector<ThingId> issued;
    std::mt19937 random(1);
    for (int step = 0; step < 20'000; ++step) {
      Thing* made = things.create(live);
      ASSERT_TRUE(model.emplace(made->id, made).second) << "an ID came twice";
      issued.push_back(made->id);
      const ThingId id = issued[random() % issued.size()];
      Thing*& known = model.at(id);
      ASSERT_EQ(things.find(id), known);
      ASSERT_EQ(things.is_stale(id), known == nullptr);
      if (known != nullptr) things.destroy(*std::exchange(known, nullptr));
      ASSERT_EQ(things.size(), static_cast<std::size_t>(live));
    }
    EXPECT_GT(live, 1000);
  }
  EXPECT_EQ(live, 0);
}

TEST(IdMap, AVisitorMayDestroyAndCreate) {
  int live = 0;
  Things things(0);
  ASSERT_NE(things.create(live), nullptr);
  int visits = 0;
  things.for_each([&](Thing& thing) {
    for (int count = 0; visits == 0 && count < 99; ++count) ASSERT_NE(things.create(live), nullptr);
    ++visits;
    things.destroy(thing);
  });
  EXPECT_EQ(visits, 100);
  EXPECT_EQ(things.size(), 0U);
}

}  // namespace
}  // namespace keel::detail
