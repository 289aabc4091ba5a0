// Only bulk data uses a ring's extension, an idle ring keeps one page, and no record is lost.
#include <sys/mman.h>

#include <algorithm>
#include <random>

#include "transports/shm/consumer.hpp"
#include "transports/shm/producer.hpp"
#include "transports/shm/rig.hpp"

namespace keel::detail::shm {
namespace {

std::size_t resident_bytes(const Ring& ring) {
  const auto page_bytes = static_cast<std::size_t>(getpagesize());
  std::vector<unsigned char> pages(ring.size_bytes / page_bytes);
  EXPECT_EQ(mincore(ring.start, ring.size_bytes, pages.data()), 0);
  return page_bytes * std::ranges::count_if(pages, [](auto page) { return page % 2 == 1; });
}

// Both ends of one ring.
struct RingEnds : NonMovable {
  static constexpr std::size_t ring_bytes = 4 * short_lap_bytes;

  /// False if there is no room.
  bool put(std::size_t size_bytes) {
    const RecordKind kind = size_bytes % 3 == 2 ? RecordKind::spaced_frame : RecordKind::frame;
    const std::size_t room_bytes = spaced_bytes(kind, size_bytes);
    if (producer.wants_long_lap(room_bytes)) producer.lengthen_lap();
    if (producer.make_room(room_bytes) != Producer::Room::enough) return false;
    std::memset(producer.content(), 0xff, size_bytes);
    producer.publish(kind, size_bytes);
    if (kind == RecordKind::spaced_frame) producer.clear_ahead(room_bytes);
    sizes.push_back(size_bytes);
    return true;
  }
  void take_all() {
    while (const std::uint64_t word = consumer.peek()) {
      const Header header = Header::unpack(word);
      if (consumer.is_wrap(header)) {
        consumer.wrap();
      } else {
        ASSERT_TRUE(consumer.is_in_place(header) && !sizes.empty());
        const ConstBytes content = consumer.take(header);
        ASSERT_EQ(content.size(), sizes.front());
        ASSERT_TRUE(content.front() == std::byte{0xff} && content.back() == std::byte{0xff});
        sizes.pop_front();
      }
      if (consumer.report_is_due()) consumer.report(is_at_limit);
    }
    ASSERT_TRUE(sizes.empty());
  }
  void pass(std::size_t total_bytes, std::size_t size_bytes) {
    for (std::size_t passed = 0; passed < total_bytes; passed += size_bytes) {
      ASSERT_TRUE(put(size_bytes));
      ASSERT_NO_FATAL_FAILURE(take_all());
    }
  }

  Segment segment = Segment::map(make_segment_file(ring_bytes).value(), Side::connector).value();
  Producer producer{segment.outgoing};
  Consumer consumer{segment.outgoing};
  std::deque<std::size_t> sizes;
  bool is_at_limit = false;
};

TEST(ShmLaps, OnlyBulkForAConsumerOfFewRingsReachesTheExtension) {
  RingEnds ends;
  ends.pass(RingEnds::ring_bytes, 400);
  EXPECT_EQ(resident_bytes(ends.segment.outgoing), short_lap_bytes);
  ends.is_at_limit = true;
  ends.pass(RingEnds::ring_bytes, 16 * kib);
  EXPECT_EQ(resident_bytes(ends.segment.outgoing), short_lap_bytes);
  ends.is_at_limit = false;
  ends.pass(2 * RingEnds::ring_bytes, 16 * kib);
  EXPECT_GT(resident_bytes(ends.segment.outgoing), 3 * short_lap_bytes);
}

// A server, and peers whose rings the test can look at.
class ShmPages : public testing::Test {
 protected:
  struct Peer {
    explicit Peer(Node& node)
        : connector(node, RingEnds::ring_bytes),
          end(node.accept()),
          consumer(connector.segment.incoming) {}

    void read_all() {
      while (const std::uint64_t word = consumer.peek()) {
        const Header header = Header::unpack(word);
        consumer.is_wrap(header) ? consumer.wrap() : void(consumer.take(header));
      }
      connector.segment.incoming.control().consumed = consumer.position();
    }
    void get_bulk() {
      for (int lap = 0; lap < 8; ++lap) {
        EXPECT_GT(end.fill(pattern(16 * kib, 1)), 0U);
        read_all();
      }
    }
    [[nodiscard]] std::size_t resident() const {
      return resident_bytes(connector.segment.incoming);
    }

    RawConnector connector;
    End& end;
    Consumer consumer;
  };

  void tick(int count) const {
    while (count-- > 0) server.reactor->timers().expire(Reactor::now() + std::chrono::hours(1));
  }

  // One `expire` may not reach every lane, since the clock stands still.
  void tick_until_idle() const {
    tick(100);
    EXPECT_TRUE(server.reactor->timers().empty());
  }

  Node server;
};

TEST_F(ShmPages, EightRingsHaveLongLapsUntilTheyAreIdle) {
  std::deque<Peer> peers;
  for (int count = 0; count < 9; ++count) peers.emplace_back(server);
  for (Peer& peer : peers) peer.get_bulk();
  EXPECT_EQ(peers[7].resident(), RingEnds::ring_bytes);
  EXPECT_LE(peers[8].resident(), short_lap_bytes);
  tick_until_idle();
  for (const Peer& peer : peers) EXPECT_EQ(peer.resident(), getpagesize());
  peers[8].get_bulk();
  EXPECT_EQ(peers[8].resident(), RingEnds::ring_bytes);
}

TEST_F(ShmPages, AConsumerOfEightExtensionsWantsNoMoreUntilTheyAreIdle) {
  std::deque<RawConnector> connectors;
  const auto is_refused_long_laps = [&] {
    const Ring ring = connectors.emplace_back(server, RingEnds::ring_bytes).segment.outgoing;
    server.accept();
    Producer producer(ring);
    producer.lengthen_lap();
    const auto send = [&] {
      EXPECT_EQ(producer.make_room(60 * kib), Producer::Room::enough);
      producer.publish(RecordKind::frame, 60 * kib);
    };
    send();
    server.reactor->poll();
    if (ring.control().is_at_limit != 0) return true;
    for (int count = 0; count < 6; ++count) send();
    server.settle();
    return false;
  };
  for (int count = 0; count < 8; ++count) EXPECT_FALSE(is_refused_long_laps());
  EXPECT_TRUE(is_refused_long_laps());
  tick_until_idle();
  EXPECT_FALSE(is_refused_long_laps());
}

TEST_F(ShmPages, ReleasingPagesLosesNoWakeUpForRoom) {
  Peer peer(server);
  peer.get_bulk();
  EXPECT_GT(peer.end.fill(pattern(16 * kib, 1)), 0U);
  server.settle();
  tick(3);
  EXPECT_GT(peer.resident(), 3 * short_lap_bytes) << "all of it has yet to be read";
  const std::size_t calls_before = peer.end.writable_calls;
  peer.read_all();
  tick(3);
  server.reactor->poll();
  EXPECT_GT(peer.end.writable_calls, calls_before);
}

TEST_F(ShmPages, AnIdleConsumerSaysThatItHasReadAll) {
  const RawConnector connector(server);
  Producer producer(connector.segment.outgoing);
  const End& end = server.accept();
  for (std::size_t round = 1; round <= 3; ++round) {
    for (int frame = 0; frame < 2; ++frame) {
      ASSERT_EQ(producer.make_room(5000), Producer::Room::enough);
      producer.publish(RecordKind::frame, 5000);
      server.reactor->poll();
    }
    ASSERT_EQ(end.frames.size(), 2 * round);
    tick(1);
    EXPECT_TRUE(producer.release_all());
  }
}

TEST(ShmLaps, RecordsSurviveAnyMixOfLapsAndReleases) {
  RingEnds ends;
  std::mt19937_64 random(1);
  for (int round = 0; round < 400 && !HasFailure(); ++round) {
    const bool is_bulk = random() % 2 == 0;
    for (std::uint64_t count = random() % (is_bulk ? 60 : 3000); count > 0; --count) {
      const std::size_t size_bytes = 1 + random() % (is_bulk ? max_frame_bytes : 56);
      if (ends.put(size_bytes)) continue;
      ends.take_all();
      ASSERT_TRUE(ends.put(size_bytes)) << "an empty ring refused " << size_bytes;
    }
    if (random() % 2 == 0) ends.take_all();
    if (random() % 4 == 0) std::ignore = ends.producer.release_extension();
    if (random() % 4 == 0) ends.consumer.report();
    std::ignore = ends.producer.release_all();
  }
  ends.take_all();
}

TEST(ShmDistance, OnlySeveralSamplesInARowChangeTheEstimate) {
  CacheDistance distance;
  const auto after_samples = [&](std::initializer_list<int> latencies_ns) {
    for (const int latency_ns : latencies_ns) distance.record(Duration(latency_ns));
    return distance.is_far();
  };
  EXPECT_FALSE(after_samples({20, 5000, 130, 20, 130, 130}));
  EXPECT_TRUE(after_samples({130}));
  EXPECT_TRUE(after_samples({0, 20, 130, 20, 20}));
  EXPECT_FALSE(after_samples({20}));
}

}  // namespace
}  // namespace keel::detail::shm
