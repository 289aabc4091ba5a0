// Invalid data in shared memory or on the socket fails that lane, and nothing else.
#include <random>

#include "transports/shm/rig.hpp"

namespace keel::detail::shm {
namespace {

TEST(ShmDamage, ABadHeaderFailsOnlyItsLaneAfterTheGoodFrames) {
  constexpr auto too_long = static_cast<std::uint32_t>(max_frame_bytes + 1);
  Pair pair;
  for (const Header header : {Header{1, RecordKind{0}, 8},
                              {1, RecordKind{9}, 8},
                              {2, RecordKind::frame, 8},
                              {1, RecordKind::frame, 0},
                              {1, RecordKind::frame, too_long},
                              {1, RecordKind::spaced_frame, too_long},
                              {1, RecordKind::stream, stream_prefix_bytes},
                              {1, RecordKind::stream, min_ring_bytes - control_bytes},
                              {1, RecordKind::stream, 0xffffff},
                              {1, RecordKind::connector_fastbox, 8},
                              {1, RecordKind::wrap, 8},
                              {7, RecordKind::wrap, 0}}) {
    const RawConnector connector(pair.server);
    const Ring ring = connector.segment.outgoing;
    ring.header(control_bytes) = Header{1, RecordKind::frame, 8}.pack();
    ring.header(control_bytes + line_bytes) = header.pack();
    const End& end = pair.server.accept();
    EXPECT_TRUE(is_error(pair.server.failure_of(end), Status::protocol_error, "damaged"));
    EXPECT_EQ(end.frames.size(), 1U);
    EXPECT_TRUE(end.streams.empty());
  }
  ASSERT_TRUE(pair.near.send(pattern(8, 1)));
  EXPECT_TRUE(pair.server.run_until([&] { return pair.far.frames.size() == 1; }));
}

TEST(ShmDamage, AnImpossibleReadPositionFailsTheLane) {
  Node server;
  for (const std::uint64_t position :
       {std::uint64_t{1001}, 2 * min_ring_bytes, ~std::uint64_t{63}}) {
    const RawConnector connector(server);
    connector.segment.incoming.control().consumed = position;
    const End& end = server.accept();
    EXPECT_LT(end.fill(pattern(kib, 1)) * kib, min_ring_bytes);
    EXPECT_FALSE(end.failure) << "only a poll may call the sink";
    EXPECT_TRUE(is_error(server.failure_of(end), Status::protocol_error, "read position"));
  }
}

TEST(ShmDamage, StrayBytesOnTheSocketFailTheLane) {
  Node server;
  const RawConnector connector(server);
  const End& end = server.accept();
  ASSERT_TRUE(send_notice(connector.socket, Notice::no_descriptors));
  EXPECT_TRUE(is_error(server.failure_of(end), Status::protocol_error, "doorbell"));
}

TEST(ShmDamage, RandomRecordsNeverLeadOutsideTheRing) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 30; ++round) {
    Node server;
    const RawConnector connector(server);
    const Ring ring = connector.segment.outgoing;
    for (std::size_t position = control_bytes; position < ring.size_bytes; position += line_bytes) {
      const auto kind = static_cast<RecordKind>(1 + random() % 2);
      ring.header(position) = Header{1, kind, static_cast<std::uint32_t>(random() % 9000)}.pack();
    }
    const End& end = server.accept();
    EXPECT_TRUE(is_error(server.failure_of(end), Status::protocol_error));
    std::size_t received_bytes = 0;
    for (const Bytes& frame : end.frames) received_bytes += record_bytes(frame.size());
    for (const auto& [stream, bytes] : end.streams) received_bytes += bytes.size();
    EXPECT_LT(received_bytes, ring.size_bytes - control_bytes);
  }
}

}  // namespace
}  // namespace keel::detail::shm
