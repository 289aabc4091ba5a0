// Timers fire once, in order, and never after they have been stopped.
#include "base/timers.hpp"

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <optional>
#include <random>

namespace keel::detail {
namespace {

struct Alarm {
  void ring() const { action(); }
  void set(TimerQueue& queue, TimePoint when) { timer.start<&Alarm::ring>(queue, when, *this); }

  std::function<void()> action;
  Timer timer;
};

TimePoint at_ns(std::int64_t time_ns) { return TimePoint(Duration(time_ns)); }

TEST(Timers, RandomUseAgreesWithASortedMap) {
  TimerQueue queue;
  std::vector<Alarm> alarms(200);
  std::multimap<TimePoint, std::size_t> model;  // equal times stay in the order inserted
  std::vector<std::size_t> rung;
  std::mt19937 random(2);
  for (std::int64_t now_ns = 0; now_ns < 5000; ++now_ns) {
    const std::size_t index = random() % alarms.size();
    alarms[index].action = [&rung, index] { rung.push_back(index); };
    const auto erased =
        std::erase_if(model, [&](const auto& each) { return each.second == index; });
    ASSERT_EQ(alarms[index].timer.running(), erased == 1);
    if (random() % 4 == 0) {
      alarms[index].timer.stop();
    } else {
      const TimePoint when = at_ns(now_ns + static_cast<std::int64_t>(random() % 200));
      alarms[index].set(queue, model.emplace(when, index)->first);
    }
    std::vector<std::size_t> due;
    while (!model.empty() && model.begin()->first <= at_ns(now_ns)) {
      due.push_back(model.extract(model.begin()).mapped());
    }
    ASSERT_EQ(queue.expire(at_ns(now_ns)), due.size());
    ASSERT_EQ(std::exchange(rung, {}), due);
    ASSERT_EQ(queue.next(), model.empty() ? TimePoint::max() : model.begin()->first);
  }
}

TEST(Timers, OneThatRestartsItselfWaitsForTheNextCall) {
  TimerQueue queue;
  Alarm alarm;
  alarm.action = [&] { alarm.set(queue, at_ns(0)); };
  alarm.set(queue, at_ns(0));
  EXPECT_EQ(queue.expire(at_ns(9)), 1U);
  EXPECT_EQ(queue.expire(at_ns(9)), 1U);
}

TEST(Timers, OneThatIsDestroyedByAnEarlierOneDoesNotFire) {
  TimerQueue queue;
  Alarm first;
  std::optional<Alarm> second(std::in_place);
  first.action = [&] { second.reset(); };
  first.set(queue, at_ns(1));
  second->set(queue, at_ns(1));
  EXPECT_EQ(queue.expire(at_ns(1)), 1U);
  EXPECT_TRUE(queue.empty());
}

TEST(Timers, AfterSaturatesAndNeverGoesBack) {
  EXPECT_EQ(after(at_ns(5), Duration(2)), at_ns(7));
  EXPECT_EQ(after(at_ns(5), Duration::min()), at_ns(5));
  EXPECT_EQ(after(at_ns(5), forever), TimePoint::max());
  EXPECT_EQ(after(TimePoint::max(), Duration(1)), TimePoint::max());
}

}  // namespace
}  // namespace keel::detail
