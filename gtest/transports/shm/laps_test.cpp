// Only bulk data uses a ring's tail, only in a few rings at a time, and with no harm to its
// records.
#include <sys/mman.h>

#include <algorithm>
#include <random>

#include "transports/shm/consumer.hpp"
#include "transports/shm/long_laps.hpp"
#include "transports/shm/rig.hpp"

namespace keel::detail::shm {
namespace {

// Both ends of one ring.
struct Track : Pinned {
  static constexpr std::size_t ring_bytes = 4 * short_lap_bytes;

  /// False if there is no room.
  bool put(std::size_t size_bytes, LongLaps& laps, TimePoint now = {}) {
    const RecordKind kind = size_bytes % 3 == 2 ? RecordKind::spaced_frame : RecordKind::frame;
    const std::size_t room_bytes = spaced_bytes(kind, size_bytes);
    if (producer.wants_long_lap(room_bytes) && laps.grant(producer, now)) producer.lengthen_lap();
    if (producer.make_room(room_bytes) != Producer::Room::enough) return false;
    std::memset(producer.content(), 0xff, size_bytes);
    producer.publish(kind, size_bytes);
    if (kind == RecordKind::spaced_frame) producer.expect(room_bytes);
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
      if (consumer.report_is_due()) consumer.report(is_crowded);
    }
    ASSERT_TRUE(sizes.empty());
  }
  void pass(std::size_t total_bytes, std::size_t size_bytes, LongLaps& laps, TimePoint now = {}) {
    for (std::size_t passed = 0; passed < total_bytes; passed += size_bytes) {
      ASSERT_TRUE(put(size_bytes, laps, now));
      ASSERT_NO_FATAL_FAILURE(take_all());
    }
  }
  [[nodiscard]] std::size_t resident_bytes() const {
    const auto page_bytes = static_cast<std::size_t>(getpagesize());
    std::vector<unsigned char> pages(ring_bytes / page_bytes);
    EXPECT_EQ(mincore(segment.outgoing.start, ring_bytes, pages.data()), 0);
    return page_bytes * std::ranges::count_if(pages, [](auto page) { return page % 2 == 1; });
  }

  Segment segment = Segment::map(make_segment_file(ring_bytes).value(), Side::dialer).value();
  Producer producer{segment.outgoing};
  Consumer consumer{segment.outgoing};
  std::deque<std::size_t> sizes;
  bool is_crowded = false;
};

constexpr std::size_t bytes_to_qualify = (LongLaps::bulky_laps_to_qualify + 4) * short_lap_bytes;

TEST(ShmLaps, SmallFramesNeverReachTheTail) {
  LongLaps laps;
  Track track;
  track.pass(bytes_to_qualify, 400, laps);
  EXPECT_EQ(track.resident_bytes(), short_lap_bytes);
  track.pass(bytes_to_qualify, 16 * kib, laps);
  EXPECT_EQ(track.resident_bytes(), Track::ring_bytes);
}

TEST(ShmLaps, AConsumerOfManyRingsGetsShortLaps) {
  LongLaps laps;
  Track track;
  track.is_crowded = true;
  track.pass(bytes_to_qualify, 16 * kib, laps);
  EXPECT_LE(track.resident_bytes(), short_lap_bytes);
}

TEST(ShmLaps, OneRingTooManyWaitsUntilAnotherHasBeenIdle) {
  LongLaps laps;
  std::array<Track, LongLaps::most_rings> holders;
  Track late;
  for (Track& each : holders) each.pass(bytes_to_qualify, 16 * kib, laps);
  late.pass(bytes_to_qualify, 16 * kib, laps);
  EXPECT_LE(late.resident_bytes(), short_lap_bytes);

  late.pass(bytes_to_qualify, 16 * kib, laps, TimePoint(LongLaps::idle_time_to_lose));
  EXPECT_EQ(late.resident_bytes(), Track::ring_bytes);
  EXPECT_LE(holders[0].resident_bytes(), short_lap_bytes + tail_report_bytes + 64 * kib);
  EXPECT_EQ(holders[1].resident_bytes(), Track::ring_bytes);
  holders[0].pass(Track::ring_bytes, 16 * kib, laps);
}

TEST(ShmLaps, RecordsSurviveAnyMixOfLapsAndGivingBack) {
  LongLaps laps;
  Track track;
  std::mt19937_64 random(1);
  track.pass(bytes_to_qualify, 16 * kib, laps);
  for (int round = 0; round < 400 && !HasFailure(); ++round) {
    const bool is_bulk = random() % 2 == 0;
    for (std::uint64_t count = random() % (is_bulk ? 60 : 3000); count > 0; --count) {
      const std::size_t size_bytes = 1 + random() % (is_bulk ? max_frame_bytes : 56);
      if (track.put(size_bytes, laps)) continue;
      track.take_all();
      ASSERT_TRUE(track.put(size_bytes, laps)) << "an empty ring refused " << size_bytes;
    }
    if (random() % 2 == 0) track.take_all();
    if (random() % 4 == 0) std::ignore = track.producer.give_back_tail();
  }
  track.take_all();
}

TEST(ShmDistance, OnlySeveralTripsInARowChangeTheVerdict) {
  Distance distance;
  const auto after_trips = [&](std::initializer_list<int> trips_ns) {
    for (const int trip_ns : trips_ns) distance.record(Duration(trip_ns));
    return distance.is_far();
  };
  EXPECT_FALSE(after_trips({20, 5000, 130, 20, 130, 130}));
  EXPECT_TRUE(after_trips({130}));
  EXPECT_TRUE(after_trips({0, 20, 130, 20, 20}));
  EXPECT_FALSE(after_trips({20}));
}

}  // namespace
}  // namespace keel::detail::shm
