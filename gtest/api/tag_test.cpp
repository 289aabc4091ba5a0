// Which receive a tagged message goes to, and what its envelope says.
#include "support/scenario.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(Tags, every_setup());

TEST_P(Tags, EachOfTheSixtyFourBitsCounts) {
  run(
      [](Role& me) {
        for (unsigned bit = 0; bit < 64; ++bit) me.send(Tag{1} << bit, 8);
        me.send(0, 8);
        me.send(~Tag{0}, 8);
      },
      [](Role& me) {
        me.receive(~Tag{0}, 8);
        me.receive(0, 8);
        for (unsigned bit = 64; bit-- > 0;) me.receive(Tag{1} << bit, 8);
      });
}

TEST_P(Tags, BitsOutsideTheMaskAreIgnoredOnBothSides) {
  constexpr Tag high = Tag{0xff} << 56U;
  run(
      [](Role& me) {
        for (const Tag tag : {Tag{0x12}, high | 0x34, Tag{0x56}}) me.send(tag, 8);
      },
      [](Role& me) {
        me.expect(me.post_receive({.tag = ~Tag{0}, .mask = high}, 8), high | 0x34, 8);
        me.expect(me.post_receive({.tag = 0xf6, .mask = 0x0f}, 8), 0x56, 8);
        me.expect(me.post_receive({.tag = 0x99, .mask = 0}, 8), 0x12, 8);
      });
}

TEST_P(Tags, AnEagerMessageNeverOvertakesARendezvous) {
  const std::vector<std::size_t> sizes{large_bytes, 8, large_bytes + 1, 0, 100, large_bytes + 2};
  run(
      [&](Role& me) {
        std::vector<Request> sends;
        sends.reserve(sizes.size());
        for (const std::size_t size : sizes) sends.push_back(me.post_send(5, size));
        me.send(6, 0);
        for (const Request send : sends) EXPECT_EQ(me.status(send), Status::ok);
      },
      [&](Role& me) {
        me.receive(6, 0);
        for (const std::size_t size : sizes) me.receive(5, size);
      });
}

TEST_P(Tags, TheEarliestReceiveWinsHoweverGeneralItIs) {
  run(
      [](Role& me) {
        me.barrier();
        for (std::size_t size = 1; size <= 4; ++size) me.send(7, size);
      },
      [](Role& me) {
        const std::vector<Incoming> receives{
            me.post_receive({.mask = 0}, 8), me.post_receive({.tag = 7, .source = me.peer}, 8),
            me.post_receive({.mask = 0, .source = me.peer}, 8), me.post_receive({.tag = 7}, 8)};
        me.barrier();
        for (std::size_t size = 1; size <= 4; ++size) me.expect(receives[size - 1], 7, size);
      });
}

TEST_P(Tags, ADirectedReceiveTakesOnlyItsSourcesMessages) {
  const Script receiver = [](Role& me) {
    const Endpoint third = me.connect(2);
    const Incoming directed = me.post_receive({.tag = 1, .source = third}, 16);
    me.barrier();
    EXPECT_EQ(me.arrival({.tag = 1}).source, me.peer);
    EXPECT_FALSE(me.worker.probe({.tag = 1, .source = third}).value());
    me.barrier();
    EXPECT_EQ(me.expect(directed, 1, 12).source, third);
    EXPECT_EQ(me.receive(1, 11).source, me.peer);
  };
  const Script sender = [](Role& me) {
    for (std::size_t turn = 1; turn <= 2; ++turn) {
      me.barrier();
      if (turn == me.rank) me.send(1, 10 + me.rank);
    }
  };
  run({receiver, sender, sender});
}

TEST_P(Tags, ASynchronousSendWaitsForItsReceive) {
  run(
      [](Role& me) {
        for (const std::size_t size : {std::size_t{0}, std::size_t{8}, large_bytes}) {
          const Request send = me.post_send(size, size, {.synchronous = true});
          me.exchange_messages();
          EXPECT_EQ(me.worker.test(send).status, Status::pending);
          me.barrier();
          EXPECT_EQ(me.status(send), Status::ok);
        }
      },
      [](Role& me) {
        for (const std::size_t size : {std::size_t{0}, std::size_t{8}, large_bytes}) {
          me.arrival({.tag = size});
          me.exchange_messages();
          me.barrier();
          me.receive(size, size);
        }
      });
}

TEST_P(Tags, ImmediateDataIsToldApartFromNone) {
  const std::vector<std::optional<std::uint64_t>> values{0, std::nullopt, ~std::uint64_t{0}};
  run_both([&](Role& me) {
    for (const std::size_t size : {std::size_t{0}, std::size_t{8}, large_bytes}) {
      for (const std::optional<std::uint64_t>& value : values) {
        const Request send = me.post_send(3, size, {.immediate = value});
        EXPECT_EQ(me.receive(3, size).immediate, value);
        EXPECT_EQ(me.status(send), Status::ok);
      }
    }
  });
}

TEST_P(Tags, AReplyGoesToTheSourceOfAMessageFromAStranger) {
  run_unconnected({[](Role& me) {
                     me.peer = me.worker.connect(me.addresses[1]).value();
                     me.send(1, 8);
                     EXPECT_EQ(me.receive(2, large_bytes).source, me.peer);
                   },
                   [](Role& me) {
                     const Envelope request = me.receive(1, 8);
                     EXPECT_EQ(request.peer, Peer::none);
                     me.peer = request.source;
                     me.send(2, large_bytes);
                   }});
}

TEST_P(Tags, AWaitThatTimesOutCancelsNothing) {
  run(
      [](Role& me) {
        me.barrier();
        me.send(1, 8);
      },
      [](Role& me) {
        const Incoming incoming = me.post_receive({.tag = 1}, 8);
        for (const int wait_ms : {-1, 0, 5}) {
          const Duration timeout = std::chrono::milliseconds(wait_ms);
          const TimePoint start = me.worker.now();
          EXPECT_EQ(me.worker.wait(incoming.request, timeout).status, Status::pending);
          EXPECT_GE(me.worker.now() - start, timeout);
        }
        me.barrier();
        me.expect(incoming, 1, 8);
      });
}

}  // namespace
}  // namespace keel::test
