// Messages that are sent before the handshake has ended, on the transport that stands for shared
// memory.
#include "keel/sim.hpp"
#include "support/checks.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

/// The seed decides whose REQUEST wins when the two cross.
struct Neighbours {
  explicit Neighbours(std::uint64_t seed)
      : world(seed, {.network = {.busy_chance = 0, .many_routes = true}}) {}

  sim::World world;
  Worker& a = world.add_worker("a");
  Worker& b = world.add_worker("b");
  const Endpoint to_b = a.connect(b.address().value()).value();
};

constexpr std::uint64_t early_seeds = 20;

std::vector<Tag> take_tags(Worker& worker) {
  std::vector<Tag> tags;
  while (const auto claimed = worker.claim({.mask = 0}).value()) {
    tags.push_back(claimed->message.tag);
    EXPECT_EQ(worker.discard(claimed->claim), Status::ok);
  }
  return tags;
}

TEST(SimulatedEarlyData, ArrivesOnceAndWithoutItsSendersProgressWhenTwoConnectsCross) {
  for (std::uint64_t seed = 0; seed < early_seeds; ++seed) {
    SCOPED_TRACE(seed);
    Neighbours pair(seed);
    const Endpoint to_a = pair.b.connect(pair.a.address().value()).value();
    for (const Tag tag : {1U, 2U}) {
      EXPECT_EQ(pair.a.send(pair.to_b, tag, {}).status(), Status::ok);
      EXPECT_EQ(pair.b.send(to_a, tag, {}).status(), Status::ok);
    }
    pair.world.pause(pair.a, 1s);
    pair.world.run_for(1ms);
    EXPECT_EQ(take_tags(pair.b), std::vector<Tag>({1, 2}));
    pair.world.run();
    EXPECT_EQ(take_tags(pair.a), std::vector<Tag>({1, 2}));
    EXPECT_EQ(take_tags(pair.b), std::vector<Tag>());
    EXPECT_EQ(pair.a.wait(pair.a.close(pair.to_b)).status, Status::ok);
  }
}

TEST(SimulatedEarlyData, AStreamNeverGoesOnAtAnotherEndpointThanTheOneThatHasItsStart) {
  for (std::uint64_t seed = 0; seed < early_seeds; ++seed) {
    SCOPED_TRACE(seed);
    Neighbours pair(seed);
    const std::array<char, 1> byte{};
    const Endpoint first = pair.b.connect(pair.a.address().value()).value();
    ASSERT_EQ(pair.b.send(first, 0, {}).status(), Status::ok);
    ASSERT_EQ(pair.a.send_stream(pair.to_b, byte).status(), Status::ok);
    pair.world.pause(pair.a, 1s);
    pair.world.run_for(1ms);
    ASSERT_EQ(pair.b.stream_bytes(first).value(), 1);

    ASSERT_EQ(pair.b.wait(pair.b.close(first, {.force = true})).status, Status::ok);
    const Endpoint second = pair.b.connect(pair.a.address().value()).value();
    pair.world.run();
    (void)pair.a.send_stream(pair.to_b, byte);
    pair.world.run();
    EXPECT_EQ(pair.b.stream_bytes(second).value(), 0);
    EXPECT_EQ(pair.a.info(pair.to_b)->error.status, Status::peer_failed);
  }
}

}  // namespace
}  // namespace keel::test
