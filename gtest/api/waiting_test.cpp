// Sleeping in wait or on the descriptor loses no wake-up.
#include <atomic>
#include <thread>

#include "support/event_loop.hpp"
#include "support/scenario.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(Waiting, real_setups());

TEST_P(Waiting, NoWakeUpIsLostWhateverTheSpinTime) {
  // These spin times are near a round trip, so messages arrive just as the receiver goes to sleep.
  for (const char* spin_time : {"0", "3us", "15us"}) {
    set("spin_time", spin_time);
    run_both([](Role& me) {
      for (Tag round = 0; round < 2000; ++round) {
        const Request request = round % 2 == me.rank ? me.worker.send(me.peer, round, {})
                                                     : me.worker.receive({.tag = round}, {});
        ASSERT_EQ(me.status(request), Status::ok);
      }
    });
  }
}

TEST_P(Waiting, AForeignLoopCarriesAConnectionFromStartToEnd) {
  const Script script = [](Role& me) {
    const auto finish = [&](Request request) {
      const Watched& watched = me.watch(request);
      EXPECT_TRUE(loop_until(me.worker, [&] { return watched.calls > 0; }));
      return watched.completion.status;
    };
    me.peer = me.worker.connect(me.addresses[me.other]).value();
    for (Tag round = 0; round < 400; ++round) {
      const std::size_t size = round % 99 == 0 ? 2 * mib : 8;
      ASSERT_EQ(finish(round % 2 == me.rank ? me.post_send(round, size)
                                            : me.post_receive({.tag = round}, size).request),
                Status::ok);
    }
    EXPECT_EQ(finish(me.worker.close(me.peer)), Status::ok);
  };
  run_unconnected({script, script});
}

TEST_P(Waiting, AMessageThatCameBeforeArmIsNotSleptThrough) {
  run(
      [](Role& me) {
        me.send(1, 8);
        me.barrier();
      },
      [](Role& me) {
        me.idle_barrier();
        EXPECT_TRUE(!me.worker.arm() || is_readable(me.worker, wait_limit));
        me.receive(1, 8);
      });
}

TEST_P(Waiting, ASendPostedAfterArmStillFiresTheDescriptorWithItsAnswer) {
  run(
      [](Role& me) {
        ASSERT_TRUE(settle(me.worker));
        const Request send = me.post_send(1, large_bytes);
        EXPECT_TRUE(is_readable(me.worker, wait_limit));
        EXPECT_EQ(me.status(send), Status::ok);
      },
      [](Role& me) { me.receive(1, large_bytes); });
}

TEST(LoneWorker, WithNothingToDoProgressGivesZeroAndWaitTimesOut) {
  Worker worker = make_worker();
  ASSERT_TRUE(settle(worker));
  EXPECT_EQ(worker.progress(), 0U);
  for (const Duration timeout : {Duration::min(), Duration(0), Duration(5'000'000)}) {
    const TimePoint start = worker.now();
    EXPECT_EQ(worker.wait(timeout), Status::timed_out);
    EXPECT_GE(worker.now() - start, timeout);
  }
}

TEST(LoneWorker, AWakeBeforeTheWaitEndsThatWaitOnly) {
  Worker worker = make_worker();
  worker.wake();
  worker.wake();
  worker.progress();
  EXPECT_EQ(worker.wait(wait_limit), Status::ok);
  EXPECT_EQ(worker.wait(std::chrono::milliseconds(5)), Status::timed_out);
}

TEST(LoneWorker, NoWakeFromAnotherThreadIsLost) {
  constexpr int rounds = 2000;
  Worker worker = make_worker({{"spin_time", "2us"}});
  std::atomic<int> woken = 0;
  const std::jthread waker([&] {
    for (int round = 0; round < rounds; ++round) {
      worker.wake();
      woken.wait(round);
      if (woken == rounds) return;
    }
  });
  while (woken < rounds) {
    const Status status = worker.wait(wait_limit);
    EXPECT_EQ(status, Status::ok);
    woken = status == Status::ok ? woken + 1 : rounds;
    woken.notify_one();
  }
}

TEST(LoneWorker, AWakeMakesTheDescriptorReadableUntilTheLoopHasTurned) {
  Worker worker = make_worker();
  ASSERT_TRUE(settle(worker));
  std::jthread([&] { worker.wake(); }).join();
  EXPECT_TRUE(is_readable(worker));
  EXPECT_TRUE(settle(worker));
}

TEST(LoneWorker, ADeadlineFiresTheDescriptorAlsoIfItIsSetAfterArm) {
  Worker worker = make_worker();
  for (const bool arms_first : {false, true}) {
    ASSERT_TRUE(settle(worker));
    const Request request = worker.receive(Match{}, {}, {worker.now() + Duration(5'000'000)});
    const bool is_armed = arms_first || worker.arm();
    EXPECT_TRUE(!is_armed || is_readable(worker, wait_limit)) << arms_first;
    EXPECT_EQ(worker.wait(request, wait_limit).status, Status::timed_out);
  }
}

TEST(LoneWorker, AHandlerThatIsDueFiresTheDescriptorAndFailsArm) {
  Worker worker = make_worker();
  const Request request = worker.receive(Match{}, {});
  Status outcome = Status::pending;
  worker.on_complete(request, [&](const Completion& done) { outcome = done.status; });
  ASSERT_TRUE(settle(worker));
  worker.cancel(request);
  EXPECT_TRUE(is_readable(worker));
  EXPECT_FALSE(worker.arm());
  EXPECT_GT(worker.progress(), 0U);
  EXPECT_EQ(outcome, Status::cancelled);
}

}  // namespace
}  // namespace keel::test
