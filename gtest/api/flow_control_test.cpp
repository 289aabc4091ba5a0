// A receiver's memory stays bounded however fast its peers send, and nothing deadlocks.
#include "support/scenario.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(FlowControl, every_setup());

// Waits for a message behind a flood. Returns the peak of unexpected bytes in that time.
std::uint64_t peak_until_arrival(Role& me, Tag tag) {
  std::uint64_t peak_bytes = 0;
  me.until([&] {
    peak_bytes = std::max(peak_bytes, me.counter("unexpected_bytes"));
    return me.worker.probe({.tag = tag}).value().has_value();
  });
  return peak_bytes;
}

TEST_P(FlowControl, SeveralSendersTogetherStayInsideTheSetting) {
  constexpr Tag count = 400;
  constexpr std::size_t size = 3000;
  for (const std::size_t limit : {std::size_t{0}, 4 * kib, 512 * kib}) {
    set(0, "unexpected_bytes", std::to_string(limit));
    const Script receiver = [limit](Role& me) {
      for (Tag from = 1; from <= 3; ++from) {
        EXPECT_LE(peak_until_arrival(me, (from + 1) * count - 1), limit);
      }
      for (Tag tag = count; tag < 4 * count; ++tag) me.receive(tag, size);
      EXPECT_EQ(me.counter("unexpected_bytes"), 0U);
    };
    const Script sender = [](Role& me) {
      std::vector<Request> sends;
      for (Tag index = 0; index < count; ++index) {
        sends.push_back(me.post_send(me.rank * count + index, size));
      }
      for (const Request send : sends) ASSERT_EQ(me.status(send), Status::ok);
      EXPECT_GT(me.counter("budget_fallbacks"), 0U);
    };
    run({receiver, sender, sender, sender});
  }
}

TEST_P(FlowControl, AReceiveForTheLastOfAHundredThousandPendingSendsMatches) {
  constexpr Tag count = 100'000;
  set("unexpected_bytes", "64KiB");
  run(
      [](Role& me) {
        const ConstBytes data = me.payload(64, count - 1);
        std::vector<Request> sends;
        for (Tag tag = 0; tag < count; ++tag) sends.push_back(me.worker.send(me.peer, tag, data));
        EXPECT_EQ(me.status(sends.back()), Status::ok);
        sends.pop_back();
        me.barrier();
        for (const Request send : sends) ASSERT_EQ(me.status(send), Status::ok);
      },
      [](Role& me) {
        me.receive(count - 1, 64);
        EXPECT_EQ(me.counter("messages"), count - 1);
        EXPECT_LE(me.counter("unexpected_bytes"), 64 * kib);
        me.barrier();
        // This receives in reverse order, for which a linear search would never finish in time.
        const MutableBytes into = me.buffer(64);
        std::vector<Request> receives;
        for (Tag tag = count - 1; tag-- > 0;) receives.push_back(me.worker.receive({tag}, into));
        for (const Request receive : receives) ASSERT_EQ(me.status(receive), Status::ok);
      });
}

TEST_P(FlowControl, TheBudgetComesBackAsMessagesAreTaken) {
  constexpr int rounds = 300;
  set("unexpected_bytes", "1MiB");
  run(
      [](Role& me) {
        for (int round = 0; round < rounds; ++round) {
          me.send(1, 8 * kib);
          me.receive(2, 0);
        }
        EXPECT_LT(me.counter("budget_fallbacks"), rounds / 10U);
      },
      [](Role& me) {
        for (int round = 0; round < rounds; ++round) {
          if (round % 2 == 0) me.arrival({.tag = 1});
          me.receive(1, 8 * kib);
          me.send(2, 0);
        }
      });
}

TEST_P(FlowControl, AClosedEndpointGivesItsBudgetBack) {
  constexpr int rounds = 30;
  set("unexpected_bytes", "1MiB");
  run_unconnected({[](Role& me) {
                     for (int round = 0; round < rounds; ++round) {
                       me.peer = me.connect(1);
                       me.send(1, kib);
                       EXPECT_EQ(me.status(me.worker.close(me.peer)), Status::ok);
                     }
                     EXPECT_EQ(me.counter("budget_fallbacks"), 0U);
                   },
                   [](Role& me) {
                     for (int round = 0; round < rounds; ++round) me.receive(1, kib);
                   }});
}

TEST_P(FlowControl, TwoSidesThatFloodEachOtherBeforeReceivingDoNotDeadlock) {
  constexpr Tag count = 1000;
  set("unexpected_bytes", "8MiB");
  run_both([](Role& me) {
    for (Tag tag = 0; tag < count; ++tag) me.watch(me.post_send(tag, 16 * kib));
    me.idle_barrier();
    for (Tag tag = count; tag-- > 0;) me.receive(tag, 16 * kib);
    me.until([&] { return me.counter("requests") == 0; });
  });
}

TEST_P(FlowControl, PastTheCapOnHeadersOnlyThatEndpointFailsAndTheErrorNamesTheSetting) {
  constexpr Tag cap = 100;
  set("unexpected_messages", std::to_string(cap));
  const Script receiver = [](Role& me) {
    const Endpoint flooder = me.connect(2);
    me.arrival({.tag = cap - 1});
    EXPECT_TRUE(me.disconnects.empty());
    me.barrier();
    EXPECT_EQ(me.disconnect().endpoint, flooder);
    EXPECT_TRUE(is_error(me.disconnect().error, Status::limit_reached, "unexpected_messages"));
    for (Tag tag = 0; tag < cap; ++tag) me.receive(tag, 8);
    me.send(cap, 0);
    me.exchange_messages();
  };
  const Script bystander = [](Role& me) {
    me.barrier();
    me.receive(cap, 0);
    me.exchange_messages();
  };
  const Script flooder = [](Role& me) {
    for (Tag tag = 0; tag < cap; ++tag) me.send(tag, 8);
    me.barrier();
    me.watch(me.post_send(cap, 8));
    EXPECT_EQ(me.disconnect().error.status, Status::peer_failed);
  };
  run({receiver, bystander, flooder});
}

}  // namespace
}  // namespace keel::test
