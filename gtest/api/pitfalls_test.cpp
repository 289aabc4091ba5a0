// Situations that have troubled the users of other transports.
#include <ctime>

#include "support/event_loop.hpp"
#include "support/scenario.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(Pitfalls, every_data_path());
KEEL_SCENARIOS(SleepPitfalls, real_setups());

TEST_P(Pitfalls, ASenderThatClosesAndExitsWithUnreadDataStillDeliversThenClosesInOrder) {
  run(
      [](Role& me) {
        me.idle_barrier();
        me.send(1, 4 * mib);
        me.send(2, 8 * kib);
        EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
        me.die();
      },
      [](Role& me) {
        for (int count = 0; count < 10; ++count) me.send(3, kib);
        me.barrier();
        me.receive(1, 4 * mib);
        me.watch(me.post_send(3, kib));
        me.until([&] { return me.info().state >= EndpointState::closed; });
        me.receive(2, 8 * kib);
        EXPECT_EQ(me.info().state, EndpointState::closed);
        EXPECT_EQ(me.disconnect().error.status, Status::closed);
      });
}

TEST_P(Pitfalls, EveryCallbackHasRunWhenAForcedCloseCompletes) {
  run(
      [](Role& me) {
        std::vector<const Watched*> in_flight;
        me.arrival({.tag = 1});
        in_flight.push_back(&me.watch(me.post_receive({.tag = 1}, 4 * mib).request));
        for (Tag tag = 2; tag < 200; ++tag) {
          in_flight.push_back(&me.watch(me.post_send(tag, tag % 2 == 0 ? 30 * kib : 70 * kib)));
          in_flight.push_back(&me.watch(me.post_receive({tag, ~Tag{0}, me.peer}, 8).request));
        }
        bool has_closed = false;
        me.worker.on_complete(me.worker.close(me.peer, {.force = true}), [&](const Completion&) {
          for (const Watched* each : in_flight) EXPECT_EQ(each->calls, 1);
          has_closed = true;
        });
        me.until([&] { return has_closed; });
        me.barrier();
      },
      [](Role& me) {
        const Request send = me.post_send(1, 4 * mib);
        me.idle_barrier();
        me.finish(send);
      });
}

TEST_P(Pitfalls, EveryCallbackHasRunWhenAWaitForAForcedCloseReturns) {
  run(
      [](Role& me) {
        const Watched& send = me.watch(me.post_send(1, large_bytes));
        const Watched& receive = me.watch(me.post_receive({.source = me.peer}, 8).request);
        EXPECT_EQ(me.status(me.worker.close(me.peer, {.force = true})), Status::ok);
        EXPECT_EQ(send.calls + receive.calls, 2);
        me.barrier();
      },
      [](Role& me) { me.idle_barrier(); });
}

TEST_P(Pitfalls, DestroyingAWorkerWithAStuckSendReturnsAndEndsEachRequest) {
  run(
      [](Role& me) {
        const Watched& stuck = me.watch(me.post_send(1, 4 * mib));
        const Watched& receive = me.watch(me.post_receive(Match{}, 8).request);
        const Request never_collected = me.post_send(2, large_bytes);
        EXPECT_TRUE(never_collected.pending());
        me.worker = Worker();
        EXPECT_EQ(stuck.completion.status, Status::outcome_unknown);
        EXPECT_EQ(stuck.completion.cause, Status::aborted);
        EXPECT_EQ(receive.completion.status, Status::aborted);
        EXPECT_TRUE(me.disconnects.empty());
        me.barrier();
      },
      [](Role& me) {
        const Incoming incoming = me.post_receive({.tag = 1, .source = me.peer}, 4 * mib);
        me.idle_barrier();
        EXPECT_EQ(me.status(incoming.request), Status::peer_failed);
      });
}

TEST_P(Pitfalls, ACancelAfterTheMatchLosesAndTheReceiveCompletesWhole) {
  constexpr std::size_t size = 10'000'000;
  run([](Role& me) { me.send(1, size); },
      [](Role& me) {
        me.arrival({.tag = 1});
        const Incoming incoming = me.post_receive({.tag = 1}, size);
        me.worker.cancel(incoming.request);
        me.worker.progress();
        me.worker.cancel(incoming.request);
        me.expect(incoming, 1, size);
      });
}

TEST_P(Pitfalls, ABufferIsKeelsUntilItsOutcomeIsReportedAndIsNeverWrittenAfter) {
  run(
      [](Role& me) {
        me.barrier();
        me.send(1, large_bytes);
        me.send(2, 0);
        me.barrier();
        me.finish(me.post_send(3, large_bytes));
        me.barrier();
      },
      [](Role& me) {
        const MutableBytes let_go = me.post_receive({.tag = 1}, large_bytes).buffer;
        const Incoming withdrawn = me.post_receive({.tag = 3}, large_bytes);
        const MutableBytes orphaned = me.post_receive({.tag = 3}, large_bytes).buffer;
        me.worker.cancel(withdrawn.request);
        EXPECT_EQ(me.status(withdrawn.request), Status::cancelled);
        me.barrier();
        me.receive(2, 0);
        EXPECT_TRUE(is_pattern(let_go, 1)) << "dropping a request stops nothing";
        me.idle_barrier();
        me.worker = Worker();
        me.barrier();
        EXPECT_TRUE(is_blank(withdrawn.buffer));
        EXPECT_TRUE(is_blank(orphaned));
      });
}

TEST_P(Pitfalls, ASenderGivesUpALargeSendThatIsNeverMatchedAndKeepsItsEndpoint) {
  run_both([](Role& me) {
    const Request cancelled = me.post_send(1, 4 * mib);
    const Request late = me.post_send(1, 4 * mib, {.deadline = me.in(Duration(20'000'000))});
    me.worker.cancel(cancelled);
    EXPECT_EQ(me.status(cancelled), Status::cancelled);
    EXPECT_EQ(me.status(late), Status::timed_out);
    me.exchange_messages();
    EXPECT_FALSE(me.worker.probe({.tag = 1}).value());
  });
}

TEST_P(Pitfalls, EightBytesForAFourByteReceiveAreOneErrorAndTheRestArrive) {
  run(
      [](Role& me) {
        me.barrier();
        for (Tag tag = 0; tag < 10; ++tag) me.send(tag, 8);
      },
      [](Role& me) {
        const Incoming too_short = me.post_receive({.mask = 0}, 4);
        me.barrier();
        me.expect(too_short, 0, 8);
        for (Tag tag = 1; tag < 10; ++tag) me.expect(me.post_receive({.mask = 0}, 8), tag, 8);
      });
}

TEST_P(Pitfalls, APeerThatIsRemovedAndInsertedAgainWhileItSendsLosesNoMessage) {
  run_unconnected({[](Role& me) {
                     me.peer = me.connect(1);
                     me.send(0, 8);
                     me.barrier();
                     me.send(1, 8);
                     me.send(1, large_bytes);
                   },
                   [](Role& me) {
                     const Peer first = me.worker.insert(me.addresses[0]).value();
                     me.expect(me.post_receive({.source = first}, 8), 0, 8);
                     EXPECT_EQ(me.worker.remove(first), Status::ok);
                     EXPECT_EQ(me.worker.insert(me.addresses[1]).value(), first);
                     me.barrier();
                     EXPECT_EQ(me.receive(1, 8).peer, Peer::none);
                     const Peer again = me.worker.insert(me.addresses[0]).value();
                     const Incoming directed =
                         me.post_receive({.tag = 1, .source = again}, large_bytes);
                     EXPECT_EQ(me.expect(directed, 1, large_bytes).peer, again);
                   }});
}

// The sender sleeps hundreds of times, so if only a timer woke it, it would exceed `wait_limit`.
TEST_P(SleepPitfalls, ASleepingSenderWakesAsSoonAsThereIsRoom) {
  constexpr int count = 4000;
  set("spin_time", "0");
  run(
      [](Role& me) {
        const ConstBytes data = me.payload(std::min(30 * kib, me.info().eager_limit_bytes), 1);
        const Watched* last = nullptr;
        for (int sent = 0; sent < count; ++sent) {
          last = &me.watch(me.worker.send_active(me.peer, 1, {}, data));
        }
        me.barrier();
        EXPECT_TRUE(loop_until(me.worker, [&] { return last->calls > 0; }));
        EXPECT_EQ(last->completion.status, Status::ok);
      },
      [](Role& me) {
        int arrived = 0;
        me.worker.on_active(1, [&](const ActiveMessage&) { ++arrived; });
        me.idle_barrier();
        me.until([&] { return arrived == count; });
      });
}

Duration thread_cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

TEST_P(SleepPitfalls, AServerWhoseOnlyClientHasClosedOrDiedUsesNoCpu) {
  for (const bool closes : {true, false}) {
    run(
        [](Role& me) {
          me.until([&] { return me.info().state >= EndpointState::closed; });
          EXPECT_TRUE(settle(me.worker)) << "the descriptor stays readable";
          const std::chrono::milliseconds nap(100);
          const Duration before = thread_cpu_time();
          const TimePoint end = me.worker.now() + nap;
          int wakes = 0;
          while (me.worker.wait(end - me.worker.now()) == Status::ok && wakes < 100) ++wakes;
          EXPECT_LT(wakes, 10);
          EXPECT_LT(thread_cpu_time() - before, nap / 4);
        },
        [closes](Role& me) {
          if (closes) me.finish(me.worker.close(me.peer));
          me.die();
        });
  }
}

TEST_P(SleepPitfalls, APeersDeathFiresTheDescriptorOfASleepingWorker) {
  run(
      [](Role& me) {
        ASSERT_TRUE(settle(me.worker));
        me.idle_barrier();
        EXPECT_TRUE(is_readable(me.worker, wait_limit));
        ASSERT_TRUE(loop_until(me.worker, [&] { return !me.disconnects.empty(); }));
        EXPECT_TRUE(is_error(me.disconnects[0].error, Status::peer_failed));
      },
      [](Role& me) {
        me.idle_barrier();
        me.die();
      });
}

}  // namespace
}  // namespace keel::test
