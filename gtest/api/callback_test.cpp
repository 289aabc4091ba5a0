// What handlers may do while they run: send, post, close and throw.
#include <stdexcept>

#include "support/scenario.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(Callbacks, every_setup());

struct Thrown : std::runtime_error {
  Thrown() : std::runtime_error("a handler threw") {}
};

// Drives the worker until `condition` holds, and counts what its handlers throw.
int throws_until(Role& me, const std::function<bool()>& condition) {
  for (int throws = 0;; ++throws) {
    try {
      me.until(condition);
      return throws;
    } catch (const Thrown&) {
      continue;
    }
  }
}

TEST_P(Callbacks, AHandlerNeverRunsInsideOnCompleteEvenForAFinishedRequest) {
  run_both([](Role& me) {
    const Incoming finished = me.post_receive({.tag = 1}, 8);
    const Watched& inline_send = me.watch(me.post_send(1, 8));
    EXPECT_EQ(inline_send.calls, 0);
    me.exchange_messages();
    EXPECT_EQ(inline_send.completion.status, Status::ok);
    const Watched& receive = me.watch(finished.request);
    const Watched& refused = me.watch(me.worker.send(Endpoint::none, 1, {}));
    EXPECT_EQ(receive.calls + refused.calls, 0);
    me.until([&] { return receive.calls + refused.calls == 2; });
    EXPECT_EQ(receive.completion.message.length, 8U);
    EXPECT_EQ(refused.completion.status, Status::invalid_argument);
  });
}

TEST_P(Callbacks, AHandlerCanBeTakenBackUntilItRuns) {
  run_unconnected({[](Role& me) {
    for (const bool is_due : {false, true}) {
      const Request request = me.post_receive(Match{}, 8).request;
      EXPECT_EQ(me.worker.remove_handler(request), Status::invalid_argument);
      EXPECT_EQ(me.worker.on_complete(request, [](const Completion&) { ADD_FAILURE(); }),
                Status::ok);
      if (is_due) me.worker.cancel(request);
      EXPECT_EQ(me.worker.remove_handler(request), Status::ok);
      me.worker.cancel(request);
      me.worker.progress();
      EXPECT_EQ(me.worker.test(request).status, Status::cancelled);
    }
  }});
}

TEST_P(Callbacks, AnOutcomeIsReportedOnlyOneWay) {
  run_unconnected({[](Role& me) {
    const Request request = me.post_receive(Match{}, 8).request;
    const Watched& watched = me.watch(request);
    EXPECT_EQ(me.worker.on_complete(request, [](const Completion&) { ADD_FAILURE(); }),
              Status::invalid_argument);
    EXPECT_EQ(me.worker.cancel(request), Status::ok);
    EXPECT_EQ(watched.calls, 0);
    EXPECT_NE(me.worker.test(request).status, Status::cancelled);
    me.until([&] { return watched.calls > 0; });
    EXPECT_EQ(watched.completion.status, Status::cancelled);
    EXPECT_EQ(me.worker.test(request).status, Status::invalid_argument);
  }});
}

TEST_P(Callbacks, APingPongRunsOnHandlersAlone) {
  constexpr Tag rounds = 200;
  run_both([](Role& me) {
    const auto size_of = [](Tag round) { return round % 20 == 0 ? large_bytes : round; };
    Tag round = 0;
    std::function<void()> expect_next = [&] {
      const Incoming incoming = me.post_receive({.tag = round}, size_of(round));
      me.worker.on_complete(incoming.request, [&, incoming](const Completion& done) {
        EXPECT_EQ(done.status, Status::ok);
        EXPECT_TRUE(is_pattern(incoming.buffer, round));
        if (++round < rounds) expect_next();
      });
      me.watch(me.post_send(round, size_of(round)));
    };
    expect_next();
    me.until([&] { return round == rounds && me.counter("requests") == 0; });
  });
}

TEST_P(Callbacks, AHandlerThatKeepsPostingNeitherRecursesNorHoldsProgress) {
  run_unconnected({[](Role& me) {
    bool goes_on = true;
    int calls = 0;
    CompletionHandler again = [&](const Completion&) {
      ++calls;
      ASSERT_LT(calls, 10'000'000) << "progress never returns";
      if (goes_on) me.worker.on_complete(Request(Status::ok), again);
    };
    again({});
    me.until([&] { return calls > 1000; });
    goes_on = false;
    me.until([&] { return me.counter("requests") == 0; });
  }});
}

TEST_P(Callbacks, AHandlerCannotDriveTheWorker) {
  run_unconnected({[](Role& me) {
    const Request pending = me.post_receive(Match{}, 8).request;
    me.worker.on_complete(Request(Status::ok), [&](const Completion&) {
      EXPECT_EQ(me.worker.progress(), 0U);
      EXPECT_EQ(me.worker.wait(wait_limit), Status::invalid_argument);
      EXPECT_EQ(me.worker.wait(pending, wait_limit).status, Status::invalid_argument);
      EXPECT_EQ(me.worker.wait(Request(Status::ok)).status, Status::ok);
      EXPECT_EQ(me.worker.cancel(pending), Status::ok);
    });
    EXPECT_EQ(me.status(pending), Status::cancelled);
  }});
}

TEST_P(Callbacks, AHandlerMayCloseTheEndpointWhoseMessageItHandles) {
  for (const bool force : {false, true}) {
    run(
        [&](Role& me) {
          const Watched* close = nullptr;
          me.worker.on_active(1, [&](const ActiveMessage& active) {
            if (close != nullptr) return;
            close = &me.watch(me.worker.close(active.message.source, {.force = force}));
            EXPECT_TRUE(is_pattern(active.payload, 1));
          });
          me.idle_barrier();
          me.until([&] { return close != nullptr && close->calls > 0; });
          EXPECT_EQ(close->completion.status, Status::ok);
          me.worker.on_active(1, {});
        },
        [&](Role& me) {
          for (int count = 0; count < 20; ++count) {
            me.watch(me.worker.send_active(me.peer, 1, {}, me.payload(1000, 1)));
          }
          me.barrier();
          EXPECT_EQ(me.disconnect().error.status, force ? Status::peer_failed : Status::closed);
        });
  }
}

TEST_P(Callbacks, BothSidesMayCloseFromCompletionHandlers) {
  run_both([](Role& me) {
    const Watched* close = nullptr;
    me.worker.on_complete(me.post_receive({.tag = 1}, 8).request,
                          [&](const Completion&) { close = &me.watch(me.worker.close(me.peer)); });
    me.watch(me.post_send(1, 8));
    me.until([&] { return close != nullptr && close->calls > 0; });
    EXPECT_EQ(close->completion.status, Status::ok);
  });
}

TEST_P(Callbacks, ADisconnectHandlerMayCloseAndConnectAgain) {
  run(
      [](Role& me) {
        const Endpoint first = me.peer;
        me.worker.on_disconnect([&](const EndpointInfo& ended) {
          me.watch(me.worker.close(ended.endpoint));
          me.peer = me.worker.connect(me.addresses[1]).value();
        });
        me.until([&] { return me.peer != first; });
        me.send(1, large_bytes);
      },
      [](Role& me) {
        EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
        me.receive(1, large_bytes);
      });
}

TEST_P(Callbacks, WhatACompletionHandlerThrowsLosesNoOtherCompletion) {
  constexpr int count = 10;
  run(
      [](Role& me) {
        int calls = 0;
        for (int posted = 0; posted < count; ++posted) {
          me.worker.on_complete(me.post_receive({.tag = 1}, 8).request, [&](const Completion&) {
            ++calls;
            throw Thrown();
          });
        }
        me.idle_barrier();
        EXPECT_GE(throws_until(me, [&] { return calls == count; }), 1);
        me.exchange_messages();
      },
      [](Role& me) {
        for (int sent = 0; sent < count; ++sent) me.send(1, 8);
        me.barrier();
        me.exchange_messages();
      });
}

TEST_P(Callbacks, WhatAnActiveHandlerThrowsNeitherRepeatsNorLosesAMessage) {
  run(
      [](Role& me) {
        std::vector<std::uint64_t> seen;
        me.worker.on_active(1, [&](const ActiveMessage& active) {
          seen.push_back(active.message.immediate.value());
          throw Thrown();
        });
        me.idle_barrier();
        EXPECT_GE(throws_until(me, [&] { return seen.size() >= 3; }), 1);
        me.exchange_messages();
        EXPECT_EQ(seen, (std::vector<std::uint64_t>{0, 1, 2}));
      },
      [](Role& me) {
        me.watch(me.worker.send_active(me.peer, 1, {}, {}, {0}));
        const Request offer = me.worker.send_active(me.peer, 1, {}, me.buffer(large_bytes), {1});
        me.watch(me.worker.send_active(me.peer, 1, {}, {}, {2}));
        me.barrier();
        EXPECT_EQ(me.status(offer), Status::declined);
        me.exchange_messages();
      });
}

TEST_P(Callbacks, WhatADisconnectHandlerThrowsDoesNotStopTheClose) {
  run([](Role& me) { EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok); },
      [](Role& me) {
        int calls = 0;
        me.worker.on_disconnect([&](const EndpointInfo&) {
          ++calls;
          throw Thrown();
        });
        const auto has_closed = [&] { return me.info().state == EndpointState::closed; };
        EXPECT_EQ(throws_until(me, [&] { return calls > 0 && has_closed(); }), 1);
      });
}

TEST_P(Callbacks, WhatAHandlerThrowsDuringDestructionStopsNoOtherHandler) {
  run_unconnected({[](Role& me) {
    me.worker.on_complete(me.post_receive(Match{}, 8).request, [](const auto&) { throw Thrown(); });
    const Watched& next = me.watch(me.post_receive(Match{}, 8).request);
    me.worker = Worker();
    EXPECT_EQ(next.completion.status, Status::aborted);
  }});
}

}  // namespace
}  // namespace keel::test
