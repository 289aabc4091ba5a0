// Closing an endpoint, gracefully or by force, from either side and at any moment.
#include "support/scenario.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(Close, every_setup());

TEST_P(Close, AGracefulCloseDeliversAllThatWasSent) {
  constexpr Tag count = 300;
  const auto size_of = [](Tag tag) { return tag % 30 == 0 ? large_bytes : 20 * kib; };
  run(
      [&](Role& me) {
        std::vector<Request> sends;
        for (Tag tag = 0; tag < count; ++tag) sends.push_back(me.post_send(tag, size_of(tag)));
        const Request close = me.worker.close(me.peer);
        me.barrier();
        EXPECT_EQ(me.status(close), Status::ok);
        for (const Request send : sends) EXPECT_EQ(me.worker.test(send).status, Status::ok);
        EXPECT_EQ(me.counter("endpoints"), 0U);
        EXPECT_TRUE(me.disconnects.empty());
      },
      [&](Role& me) {
        me.idle_barrier();
        EXPECT_TRUE(is_error(me.disconnect().error, Status::closed));
        for (Tag tag = 0; tag < count; ++tag) me.receive(tag, size_of(tag));
        EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
        EXPECT_EQ(me.disconnects.size(), 1U);
        EXPECT_EQ(me.counter("endpoints") + me.counter("endpoints_failed"), 0U);
      });
}

TEST_P(Close, ItEndsDirectedReceivesOnBothSidesButNotThoseForAnySource) {
  run_both([](Role& me) {
    const Incoming directed = me.post_receive({.tag = 1, .source = me.peer}, 8);
    const Incoming any = me.post_receive({.tag = 1}, 8);
    if (me.rank == 0) me.watch(me.worker.close(me.peer));
    EXPECT_EQ(me.status(directed.request), Status::closed);
    EXPECT_EQ(me.status(me.post_send(1, 8)), Status::closed);
    EXPECT_EQ(me.status(me.post_receive({.source = me.peer}, 8).request), Status::closed);
    EXPECT_EQ(me.worker.probe({.source = me.peer}).status(), Status::closed);
    me.worker.cancel(any.request);
    EXPECT_EQ(me.status(any.request), Status::cancelled);
    me.until([&] { return me.counter("requests") == 0; });
  });
}

TEST_P(Close, AReleasedHandleIsRefusedAsClosed) {
  run_both([](Role& me) {
    EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
    EXPECT_EQ(me.status(me.post_send(1, 8)), Status::closed);
    EXPECT_EQ(me.status(me.worker.send_active(me.peer, 1, {}, {})), Status::closed);
    EXPECT_EQ(me.status(me.post_receive({.source = me.peer}, 8).request), Status::closed);
    EXPECT_EQ(me.status(me.worker.connected(me.peer)), Status::closed);
    EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::closed);
    EXPECT_TRUE(is_error(me.worker.info(me.peer).error(), Status::closed));
    EXPECT_TRUE(is_error(me.worker.claim({.source = me.peer}).error(), Status::closed));
  });
}

TEST_P(Close, AnRtsToTheClosingSideIsRefusedWheneverItArrives) {
  run(
      [](Role& me) {
        const Claim claim = me.claim({.tag = 1}).claim;
        me.arrival({.tag = 2});
        me.idle_between_barriers();
        EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
        EXPECT_EQ(me.status(me.post_receive(claim, large_bytes).request), Status::closed);
        EXPECT_EQ(me.counter("messages"), 0U);
      },
      [](Role& me) {
        const Request claimed = me.post_send(1, large_bytes);
        const Request unexpected = me.post_send(2, large_bytes);
        me.barrier();
        const Request crossing = me.post_send(3, large_bytes);
        me.barrier();
        for (const Request send : {claimed, unexpected, crossing}) {
          EXPECT_EQ(me.status(send), Status::closed);
        }
      });
}

TEST_P(Close, AnRtsFromTheClosingSideHoldsTheCloseUntilItIsReceived) {
  run(
      [](Role& me) {
        const Request send = me.post_send(1, large_bytes);
        const Request close = me.worker.close(me.peer);
        me.barrier();
        EXPECT_EQ(me.worker.test(close).status, Status::pending);
        EXPECT_EQ(me.info().state, EndpointState::closing);
        me.barrier();
        EXPECT_EQ(me.status(close), Status::ok);
        EXPECT_EQ(me.status(send), Status::ok);
      },
      [](Role& me) {
        EXPECT_EQ(me.disconnect().error.status, Status::closed);
        me.barrier();
        me.barrier();
        me.expect(me.post_receive({.tag = 1, .source = me.peer}, large_bytes), 1, large_bytes);
      });
}

TEST_P(Close, BothSidesMayCloseAtOnceWithMessagesInFlight) {
  run_both([](Role& me) {
    const Request eager = me.post_send(1, 100);
    const Request offer = me.post_send(2, large_bytes);
    EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
    EXPECT_EQ(me.status(eager), Status::ok);
    EXPECT_EQ(me.status(offer), Status::closed);
    me.receive(1, 100);
    EXPECT_TRUE(me.disconnects.empty());
    EXPECT_EQ(me.counter("endpoints") + me.counter("messages"), 0U);
  });
}

TEST_P(Close, ATransferUnderWayIsServedByAClosingReceiver) {
  run([](Role& me) { me.send(1, 8 * mib); },
      [](Role& me) {
        me.arrival({.tag = 1});
        const Incoming incoming = me.post_receive({.tag = 1}, 8 * mib);
        EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
        me.expect(incoming, 1, 8 * mib);
      });
}

TEST_P(Close, AForcedCloseNeedsNoAnswerAndFailsThePeersEndpoint) {
  run(
      [](Role& me) {
        const Request offered = me.post_send(1, large_bytes);
        const Incoming directed = me.post_receive({.source = me.peer}, 8);
        EXPECT_EQ(me.status(me.worker.close(me.peer, {.force = true})), Status::ok);
        const Completion done = me.worker.test(offered);
        EXPECT_EQ(done.status, Status::outcome_unknown);
        EXPECT_EQ(done.cause, Status::aborted);
        EXPECT_EQ(me.worker.test(directed.request).status, Status::aborted);
        me.barrier();
        EXPECT_TRUE(me.disconnects.empty());
        EXPECT_EQ(me.counter("endpoints"), 0U);
      },
      [](Role& me) {
        me.idle_barrier();
        EXPECT_TRUE(is_error(me.disconnect().error, Status::peer_failed));
        // The rendezvous message is lost, and the receive that matches its RTS gets the error.
        const Incoming lost = me.post_receive({.tag = 1, .source = me.peer}, large_bytes);
        EXPECT_EQ(me.status(lost.request), Status::peer_failed);
        EXPECT_FALSE(me.worker.probe({.tag = 1}).value());
      });
}

TEST_P(Close, AForcedCloseCutsAGracefulOneShort) {
  run(
      [](Role& me) {
        const Request graceful = me.worker.close(me.peer);
        EXPECT_EQ(me.status(me.worker.close(me.peer, {.force = true})), Status::ok);
        EXPECT_EQ(me.status(graceful), Status::aborted);
        me.barrier();
      },
      [](Role& me) { me.idle_barrier(); });
}

TEST_P(Close, InMidConnectAGracefulCloseStillDelivers) {
  run_unconnected({[](Role& me) {
                     me.peer = me.worker.connect(me.addresses[1]).value();
                     const Request small = me.post_send(1, 8);
                     const Request large = me.post_send(2, large_bytes);
                     EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
                     EXPECT_EQ(me.status(small), Status::ok);
                     EXPECT_EQ(me.status(large), Status::ok);
                   },
                   [](Role& me) {
                     me.receive(2, large_bytes);
                     me.receive(1, 8);
                     me.until([&] { return me.counter("endpoints") == 0; });
                   }});
}

TEST_P(Close, InMidConnectAForcedCloseSendsNothing) {
  run_unconnected({[](Role& me) {
                     me.peer = me.worker.connect(me.addresses[1]).value();
                     const Request send = me.post_send(1, large_bytes);
                     const Request connected = me.worker.connected(me.peer);
                     me.worker.progress();
                     EXPECT_EQ(me.status(me.worker.close(me.peer, {.force = true})), Status::ok);
                     EXPECT_EQ(me.status(send), Status::aborted);
                     EXPECT_EQ(me.status(connected), Status::aborted);
                     me.barrier();
                     me.peer = me.connect(1);
                     me.send(1, 5);
                   },
                   [](Role& me) {
                     me.idle_barrier();
                     me.receive(1, 5);
                   }});
}

TEST_P(Close, ClosingAfterEachStepOfTheHandshakeLeavesNothingBehind) {
  run_unconnected({[](Role& me) {
                     for (int steps = 0; steps < 12; ++steps) {
                       me.peer = me.worker.connect(me.addresses[1]).value();
                       for (int step = 0; step < steps / 2; ++step) {
                         me.worker.wait(std::chrono::milliseconds(1));
                       }
                       const Request close = me.worker.close(me.peer, {.force = steps % 2 == 1});
                       EXPECT_EQ(me.status(close), Status::ok) << "round " << steps;
                       EXPECT_EQ(me.counter("endpoints"), 0U);
                     }
                     me.barrier();
                   },
                   [](Role& me) {
                     me.barrier();
                     me.until([&] { return me.counter("endpoints") == 0; });
                   }});
}

TEST_P(Close, AnEndpointNobodyAskedForGoesWithItsLastMessage) {
  run_unconnected({[](Role& me) {
                     me.peer = me.connect(1);
                     me.send(1, 8);
                     EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
                   },
                   [](Role& me) {
                     me.peer = me.disconnect().endpoint;
                     me.until([&] { return me.info().state == EndpointState::closed; });
                     me.expect(me.post_receive({.tag = 1, .source = me.peer}, 8), 1, 8);
                     me.worker.progress();
                     EXPECT_EQ(me.counter("endpoints"), 0U);
                     EXPECT_EQ(me.worker.info(me.peer).status(), Status::closed);
                   }});
}

}  // namespace
}  // namespace keel::test
