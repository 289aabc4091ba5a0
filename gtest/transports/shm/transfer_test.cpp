// Frames and streams arrive whole and in order, whatever their sizes and places in the ring.
#include <sys/mman.h>

#include <algorithm>
#include <random>

#include "transports/shm/consumer.hpp"
#include "transports/shm/producer.hpp"
#include "transports/shm/rig.hpp"

namespace keel::detail::shm {
namespace {

// Mostly one line, often a few, and now and then anything.
std::size_t random_frame_bytes(std::mt19937_64& random) {
  constexpr std::array<std::size_t, 8> most{56, 56, 56, 56, 300, 300, 9000, max_frame_bytes};
  return header_bytes + random() % (most.at(random() % most.size()) - header_bytes + 1);
}

TEST(ShmTransfer, AConnectorSendsBeforeThePeerAccepts) {
  Node client;
  Node server;
  End& near = client.connect(server);
  ASSERT_TRUE(near.send(pattern(100, 1)));
  near.lane->close();

  const End& far = server.accept();
  EXPECT_TRUE(is_error(server.failure_of(far), Status::peer_failed, "closed"));
  EXPECT_EQ(far.frames, std::deque{pattern(100, 1)});
}

TEST(ShmTransfer, FramesOfAllSizesMatchAModelOverManyLaps) {
  Pair pair;
  std::mt19937_64 random(1);
  const Bytes source = pattern(2 * max_frame_bytes, 2);
  std::deque<ConstBytes> model;
  const auto receive = [&] {
    pair.server.reactor->poll();
    for (; !pair.far.frames.empty(); pair.far.frames.pop_front(), model.pop_front()) {
      ASSERT_FALSE(model.empty());
      const Bytes& frame = pair.far.frames.front();
      ASSERT_EQ(frame.size(), model.front().size());
      ASSERT_EQ(std::memcmp(frame.data(), model.front().data(), frame.size()), 0);
    }
  };
  for (int step = 0; step < 20'000 && !HasFailure() && !pair.far.failure; ++step) {
    const auto frame =
        ConstBytes(source).subspan(random() % max_frame_bytes, random_frame_bytes(random));
    const bool was_empty = model.empty();
    if (pair.near.send(frame)) {
      model.push_back(frame);
    } else {
      ASSERT_FALSE(was_empty) << "an empty ring refused " << frame.size() << " bytes";
    }
    if (random() % (step / 1000 % 2 == 0 ? 2 : 100) == 0) receive();
  }
  while (!model.empty() && !HasFailure() && !pair.far.failure) receive();
  EXPECT_FALSE(pair.far.failure);
}

TEST(ShmTransfer, OldPayloadIsNeverTakenForAHeader) {
  const Segment segment =
      Segment::map(make_segment_file(min_ring_bytes).value(), Side::connector).value();
  Producer producer(segment.outgoing);
  Consumer consumer(segment.outgoing);
  std::mt19937_64 random(3);
  const auto pass = [&](std::size_t size_bytes) {
    ASSERT_EQ(producer.make_room(size_bytes), Producer::Room::enough);
    std::memset(producer.content(), 0xff, size_bytes);
    producer.publish(RecordKind::frame, size_bytes);
    if (consumer.is_wrap(Header::unpack(consumer.peek()))) consumer.wrap();
    const Header header = Header::unpack(consumer.peek());
    ASSERT_TRUE(consumer.is_in_place(header));
    ASSERT_EQ(consumer.take(header).size(), size_bytes);
    if (consumer.report_is_due()) consumer.report();
    ASSERT_EQ(consumer.peek(), 0U);
  };
  // Runs of small frames, from none to several laps long, between runs of any size.
  for (int round = 0; round < 60 && !HasFailure(); ++round) {
    for (std::uint64_t count = random() % 200; count > 0; --count) pass(random_frame_bytes(random));
    for (std::uint64_t count = random() % 10'000; count > 0 && !HasFailure(); --count) pass(32);
  }
}

TEST(ShmTransfer, TheLargestFrameFitsAtEveryPlaceOnceTheConsumerHasCaughtUp) {
  const Segment segment =
      Segment::map(make_segment_file(min_ring_bytes).value(), Side::connector).value();
  Producer producer(segment.outgoing);
  Consumer consumer(segment.outgoing);
  for (std::size_t line = 0; line < 3 * min_ring_bytes / line_bytes; ++line) {
    Producer trial = producer;
    const std::uint64_t word = segment.outgoing.header(consumer.position());
    ASSERT_EQ(trial.make_room(max_frame_bytes), Producer::Room::enough) << line;
    segment.outgoing.header(consumer.position()) = word;  // the trial may have wrapped

    ASSERT_EQ(producer.make_room(1), Producer::Room::enough);
    producer.publish(RecordKind::frame, 1);
    if (consumer.is_wrap(Header::unpack(consumer.peek()))) consumer.wrap();
    ASSERT_EQ(consumer.take(Header::unpack(consumer.peek())).size(), 1U);
    if (consumer.report_is_due()) consumer.report();
  }
}

TEST(ShmTransfer, AStreamOfUnevenPiecesArrivesBetweenItsFrames) {
  Pair pair;
  const Bytes content = pattern(3000 * kib + 5, 4);
  constexpr StreamId stream{0x1122334455667788};
  std::vector<std::size_t> streamed_at_frame;
  pair.far.after_frame = [&] { streamed_at_frame.push_back(pair.far.streams[stream].size()); };
  ASSERT_TRUE(pair.near.send(pattern(8, 5)));

  std::mt19937_64 random(6);
  for (ConstBytes rest = content; !rest.empty(); pair.server.reactor->poll()) {
    std::vector<ConstBytes> pieces;
    for (ConstBytes uncut = rest; !uncut.empty() && pieces.size() < 64;) {
      pieces.push_back(uncut.first(std::min(uncut.size(), random_frame_bytes(random) - 7)));
      uncut = uncut.subspan(pieces.back().size());
    }
    rest = rest.subspan(pair.near.lane->try_stream(stream, pieces));
  }
  pair.server.settle();
  ASSERT_TRUE(pair.near.send(pattern(8, 7)));
  ASSERT_TRUE(pair.server.run_until([&] { return pair.far.frames.size() == 2; }));
  EXPECT_EQ(streamed_at_frame, (std::vector<std::size_t>{0, content.size()}));
  EXPECT_TRUE(is_pattern(pair.far.streams[stream], 4));
}

TEST(ShmTransfer, TheConnectorChoosesTheRingSize) {
  Pair pair(Settings{{"shm_ring_size", "1MiB"}});
  std::size_t most_bytes = 0;
  for (std::uint32_t lap = 0; lap < 10; ++lap) {
    most_bytes = std::max(most_bytes, pair.far.fill(pattern(8 * kib, 1)) * 8 * kib);
    pair.client.settle();
    pair.near.frames.clear();
  }
  EXPECT_GT(most_bytes, 900 * kib);
  EXPECT_LT(most_bytes, 1024 * kib);
}

TEST(ShmTransfer, OnePollDeliversABoundedBatch) {
  Pair pair;
  const std::size_t sent = pair.near.fill(pattern(8, 1));
  pair.server.reactor->poll();
  EXPECT_GT(pair.far.frames.size(), 0U);
  EXPECT_LE(pair.far.frames.size(), 64U);
  EXPECT_TRUE(pair.server.run_until([&] { return pair.far.frames.size() == sent; }));
}

TEST(ShmTransfer, FramesThatAreAnsweredOrSparseAreNeverHeldBack) {
  for (const bool answers : {true, false}) {
    Pair pair;
    pair.server.settle();
    for (std::size_t count = 1; count <= 2000; ++count) {
      ASSERT_TRUE(pair.near.send(pattern(8, count)));
      pair.server.reactor->poll();
      ASSERT_EQ(pair.far.frames.size(), count);
      if (answers) {
        ASSERT_TRUE(pair.far.send(pattern(8, count)));
        continue;
      }
      const TimePoint later = Reactor::now() + std::chrono::microseconds(20);
      while (Reactor::now() < later) pair.server.reactor->poll();
      pair.server.reactor->poll();
    }
  }
}

TEST(ShmTransfer, ASinkMayReplaceItselfOrCloseInMidBatch) {
  Pair pair;
  End& second = pair.server.dial(pair.client.locator);
  pair.far.after_frame = [&] { pair.far.lane->set_sink(second); };
  second.after_frame = [&] { pair.far.lane->close(); };
  for (std::uint64_t seed = 0; seed < 5; ++seed) ASSERT_TRUE(pair.near.send(pattern(16, seed)));
  pair.server.settle();
  EXPECT_EQ(pair.far.frames, std::deque{pattern(16, 0)});
  EXPECT_EQ(second.frames, std::deque{pattern(16, 1)});
  EXPECT_FALSE(pair.far.failure || second.failure);
  EXPECT_FALSE(pair.far.send(pattern(8, 0)));
}

TEST(ShmTransfer, AnIdleLaneCostsTwoPages) {
  Node server;
  const RawConnector connector(server);
  ASSERT_TRUE(server.accept().send(pattern(200, 1)));
  server.settle();
  const MutableBytes memory = connector.segment.mapping.bytes();
  std::vector<unsigned char> pages(memory.size() / static_cast<std::size_t>(getpagesize()));
  ASSERT_EQ(mincore(memory.data(), memory.size(), pages.data()), 0);
  EXPECT_EQ(std::count_if(pages.begin(), pages.end(), [](auto page) { return page % 2 == 1; }), 2);
}

}  // namespace
}  // namespace keel::detail::shm
