// A lane that sleeps is woken by all that it waits for, and costs nothing meanwhile.
#include <random>
#include <thread>

#include "transports/shm/barrier.hpp"
#include "transports/shm/producer.hpp"
#include "transports/shm/rig.hpp"

namespace keel::detail::shm {
namespace {

TEST(ShmSleep, AFrameWakesASleeperOnce) {
  Pair pair;
  pair.server.settle();
  EXPECT_FALSE(pair.server.is_woken());
  ASSERT_TRUE(pair.near.send(pattern(8, 1)));
  EXPECT_TRUE(pair.server.is_woken());
  EXPECT_FALSE(pair.server.reactor->arm());
  pair.server.settle();
  EXPECT_EQ(pair.far.frames.size(), 1U);
  EXPECT_FALSE(pair.server.is_woken());
}

TEST(ShmSleep, RoomWakesAProducerThatWaitsForIt) {
  Pair pair;
  EXPECT_GT(pair.near.fill(pattern(kib, 1)), 0U);
  pair.client.settle();
  const std::size_t calls = pair.near.writable_calls;
  EXPECT_FALSE(pair.client.is_woken());
  pair.server.settle();
  EXPECT_TRUE(pair.client.is_woken());
  pair.client.settle();
  EXPECT_GT(pair.near.writable_calls, calls);
  EXPECT_TRUE(pair.near.send(pattern(kib, 1)));
}

TEST(ShmSleep, RoomThatALaterSendFindsIsStillAnnounced) {
  Pair pair;
  pair.client.settle();
  const std::size_t calls = pair.near.writable_calls;
  EXPECT_GT(pair.near.fill(pattern(kib, 1)), 0U);
  pair.server.settle();
  ASSERT_TRUE(pair.near.send(pattern(kib, 1)));
  pair.client.settle();
  EXPECT_GT(pair.near.writable_calls, calls);
}

TEST(ShmSleep, OnlyABusyConsumerSparesItsProducerTheFence) {
  KEEL_SKIP_WITHOUT(register_for_barriers(), "membarrier");
  for (const std::uint64_t capabilities : {uses_membarrier, std::uint64_t{0}}) {
    Node server;
    const RawConnector connector(server);
    Control& control = connector.segment.outgoing.control();
    control.capabilities = capabilities;
    const End& end = server.accept();
    EXPECT_NE(control.state, ConsumerState::polling);

    Producer producer(connector.segment.outgoing);
    constexpr std::size_t count = 2000;
    for (std::size_t index = 0; index < count; ++index) {
      ASSERT_EQ(producer.make_room(8), Producer::Room::enough);
      producer.publish(RecordKind::frame, 8);
    }
    ASSERT_TRUE(server.run_until([&] { return end.frames.size() == count; }));
    EXPECT_EQ(control.state == ConsumerState::polling, capabilities == uses_membarrier);
    server.settle();
    EXPECT_EQ(control.state, ConsumerState::asleep);
  }
}

// Each side sleeps as soon as it can. The long bursts make the receiver poll, and fill the ring.
TEST(ShmSleep, NoWakeUpIsLostInARace) {
  Pair pair;
  const auto play = [](const Node& node, End& end, int first_turn) {
    std::mt19937_64 random(1);
    const Bytes frame = pattern(16, 1);
    for (int turn = 0; turn < 4000; ++turn) {
      const std::size_t count = random() % 100 == 0 ? 1000 + random() % 6000 : 1;
      if (turn % 2 != first_turn) {
        ASSERT_TRUE(node.run_until([&] { return end.frames.size() == count; })) << turn;
        end.frames.clear();
        continue;
      }
      for (std::size_t sent = 0; sent < count; ++sent) {
        while (!end.send(frame)) {
          const std::size_t calls = end.writable_calls;
          ASSERT_TRUE(node.run_until([&] { return end.writable_calls != calls; })) << turn;
        }
      }
    }
  };
  const std::jthread other([&] { play(pair.server, pair.far, 1); });
  play(pair.client, pair.near, 0);
}

TEST(ShmSleep, IdleLanesAmongManyLeaveTheReactorUntilTheyAreNeeded) {
  Node client;
  Node server;
  constexpr std::size_t count = 40;
  for (std::size_t index = 0; index < count; ++index) client.dial(server.locator);
  while (server.accepted.size() < count) {
    client.reactor->poll();
    server.reactor->poll();
  }
  const End& blocked = server.accepted.front();
  EXPECT_GT(blocked.fill(pattern(kib, 1)), 0U);
  for (int turn = 0; turn < 5000; ++turn) server.reactor->poll();
  EXPECT_EQ(server.reactor->active_count(), 0U);

  const std::size_t calls = blocked.writable_calls;
  client.settle();
  EXPECT_TRUE(server.run_until([&] { return blocked.writable_calls != calls; }));
  for (std::size_t index = 0; index < count; ++index) {
    ASSERT_TRUE(client.dialed[index].send(pattern(8, index)));
    EXPECT_TRUE(server.run_until([&] { return server.accepted[index].frames.size() == 1; }));
  }
}

}  // namespace
}  // namespace keel::detail::shm
