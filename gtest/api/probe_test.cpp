// Probing, claiming and discarding messages that have no receive yet.
#include <array>

#include "support/scenario.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(Probe, every_setup());

constexpr std::array<std::size_t, 3> probed_sizes{0, 100, large_bytes};

TEST_P(Probe, ProbeAndClaimReportTheWholeEnvelope) {
  run(
      [](Role& me) {
        for (const std::size_t size : probed_sizes) {
          for (const bool synchronous : {false, true}) {
            const SendOptions options{.immediate = ~size, .synchronous = synchronous};
            EXPECT_EQ(me.status(me.post_send(size + 1, size, options)), Status::ok);
          }
        }
      },
      [](Role& me) {
        const Peer sender = me.worker.insert(me.addresses[0]).value();
        for (std::size_t index = 0; index < 2 * probed_sizes.size(); ++index) {
          const std::size_t size = probed_sizes.at(index / 2);
          const Envelope probed = me.arrival({.mask = 0});
          const Envelope again = me.worker.probe({.mask = 0, .source = sender})->value();
          const ClaimedMessage claimed = me.worker.claim({.mask = 0})->value();
          const Envelope received = me.expect(me.post_receive(claimed.claim, size), size + 1, size);
          for (const Envelope& each : {probed, again, claimed.message, received}) {
            EXPECT_EQ(std::tuple(each.source, each.peer, each.tag, each.length, each.immediate),
                      std::tuple(me.peer, sender, size + 1, size, std::optional(~size)));
          }
        }
      });
}

TEST_P(Probe, AProbeDoesNotDriveTheWorker) {
  run(
      [](Role& me) {
        me.send(1, 8);
        me.barrier();
      },
      [](Role& me) {
        me.idle_barrier();
        EXPECT_FALSE(me.worker.probe({.mask = 0}).value());
        EXPECT_FALSE(me.worker.claim({.mask = 0}).value());
        me.receive(1, 8);
      });
}

TEST_P(Probe, AClaimedMessageIsHiddenFromOtherReceives) {
  run(
      [](Role& me) {
        for (const std::size_t size : probed_sizes) {
          const Request first = me.post_send(1, size);
          me.send(1, 7);
          EXPECT_EQ(me.status(first), Status::ok);
        }
      },
      [](Role& me) {
        for (const std::size_t size : probed_sizes) {
          const Claim claim = me.claim({.tag = 1}).claim;
          EXPECT_EQ(me.arrival({.tag = 1}).length, 7U);
          me.receive(1, 7);
          me.expect(me.post_receive(claim, size), 1, size);
        }
        EXPECT_EQ(me.counter("messages"), 0U);
      });
}

TEST_P(Probe, OnlyARendezvousSenderLearnsOfADiscard) {
  run(
      [](Role& me) {
        EXPECT_EQ(me.status(me.post_send(1, 100)), Status::ok);
        EXPECT_EQ(me.status(me.post_send(1, 0, {.synchronous = true})), Status::declined);
        EXPECT_EQ(me.status(me.post_send(1, large_bytes)), Status::declined);
        me.exchange_messages();
      },
      [](Role& me) {
        for (int count = 0; count < 3; ++count) {
          EXPECT_EQ(me.worker.discard(me.claim({.tag = 1}).claim), Status::ok);
        }
        me.exchange_messages();
        EXPECT_EQ(me.counter("messages"), 0U);
        EXPECT_EQ(me.counter("unexpected_bytes"), 0U);
      });
}

TEST_P(Probe, AClaimedMessageCanBeTruncated) {
  run(
      [](Role& me) {
        me.send(1, 100);
        EXPECT_EQ(me.status(me.post_send(1, large_bytes)), Status::truncated);
      },
      [](Role& me) {
        me.expect(me.post_receive(me.claim({.tag = 1}).claim, 10), 1, 100);
        me.expect(me.post_receive(me.claim({.tag = 1}).claim, 10), 1, large_bytes);
      });
}

TEST_P(Probe, OnlyAnEagerClaimShowsItsPayload) {
  run(
      [](Role& me) {
        me.send(1, 100);
        me.send(2, large_bytes);
      },
      [](Role& me) {
        const Claim eager = me.claim({.tag = 1}).claim;
        const Claim offer = me.claim({.tag = 2}).claim;
        EXPECT_EQ(me.worker.payload(eager)->size(), 100U);
        EXPECT_TRUE(is_pattern(me.worker.payload(eager).value(), 1));
        EXPECT_TRUE(is_error(me.worker.payload(offer).error(), Status::invalid_argument));
        me.expect(me.post_receive(eager, 100), 1, 100);
        me.expect(me.post_receive(offer, large_bytes), 2, large_bytes);
      });
}

TEST_P(Probe, AClaimIsSpentByItsFirstUse) {
  run(
      [](Role& me) {
        me.send(1, 8);
        me.send(2, 8);
        me.barrier();
        me.send(3, 8);
      },
      [](Role& me) {
        const Claim received = me.claim({.tag = 1}).claim;
        const Claim discarded = me.claim({.tag = 2}).claim;
        me.expect(me.post_receive(received, 8), 1, 8);
        EXPECT_EQ(me.worker.discard(discarded), Status::ok);
        me.barrier();
        const Claim successor = me.claim({.tag = 3}).claim;
        for (const Claim spent : {received, discarded}) {
          EXPECT_EQ(me.status(me.post_receive(spent, 8).request), Status::invalid_argument);
          EXPECT_EQ(me.worker.discard(spent), Status::invalid_argument);
          EXPECT_EQ(me.worker.payload(spent).status(), Status::invalid_argument);
        }
        me.expect(me.post_receive(successor, 8), 3, 8);
      });
}

}  // namespace
}  // namespace keel::test
