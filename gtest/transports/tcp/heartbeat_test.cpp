// Heartbeats keep an idle lane open, are no event, and never reach a peer that does not know them.
#include "transports/tcp/rig.hpp"

namespace keel::detail::tcp {
namespace {

using namespace std::chrono_literals;

Bytes heartbeats(int count) {
  Bytes all;
  while (count-- > 0) append(all, bytes_of(heartbeat));
  return all;
}

TEST_F(TcpRawPeer, HeartbeatsAreSkippedAndAreNoEvent) {
  node.settle();
  peer.write(heartbeats(3));
  node.reactor->sleep(Reactor::now() + wait_limit);
  EXPECT_EQ(node.reactor->poll(), 0);
  const Bytes frame = pattern(8, 1);
  peer.write(join({heartbeats(1), framed(frame), heartbeats(2), framed(frame), heartbeats(1)}));
  ASSERT_TRUE(await_frames(2));
  EXPECT_FALSE(lane().failure);
}

TEST(TcpHeartbeat, OnlyALaneThroughAProxySendsThemOften) {
  Node node(Settings{{"peer_timeout", "5s"}});
  const std::uint16_t port = node.listen();
  const auto introduce = [&](std::uint64_t features, int port_error) {
    RawSocket socket = RawSocket::connected_to(port);
    socket.write(
        bytes_of(Preface{.role = Role::data,
                         .features = features,
                         .source_port = static_cast<std::uint16_t>(socket.port() + port_error),
                         .target_port = port}));
    return socket;
  };
  const RawSocket direct = introduce(Preface::knows_heartbeats, 0);
  const RawSocket version_1 = introduce(12345, 1);
  const RawSocket relayed = introduce(Preface::knows_heartbeats, 1);
  ASSERT_TRUE(node.await_accepted(3));
  EXPECT_EQ(relayed.read(sizeof heartbeat), heartbeats(1));

  // A connector learns of the proxy from that first heartbeat.
  const RawSocket proxy = RawSocket::listening();
  const RecordedLane& dialed = node.dial(proxy.port());
  const RawSocket near_side = proxy.accept();
  near_side.write(join({heartbeats(1), framed(pattern(8, 1))}));
  ASSERT_TRUE(node.run_until([&] { return !dialed.frames.empty(); }));
  ASSERT_EQ(near_side.read(sizeof(Preface)).size(), sizeof(Preface));

  const TimePoint start = Reactor::now();
  std::size_t events = 0;
  while (!relayed.is_ready(POLLIN) || !near_side.is_ready(POLLIN)) {
    ASSERT_LT(Reactor::now() - start, 10s);
    if (node.reactor->arm()) node.reactor->sleep(start + 10s);
    events += node.reactor->poll();
  }
  EXPECT_EQ(events, 0);
  EXPECT_EQ(relayed.read(sizeof heartbeat), heartbeats(1));
  EXPECT_EQ(near_side.read(sizeof heartbeat), heartbeats(1));
  EXPECT_FALSE(direct.is_ready(POLLIN) || version_1.is_ready(POLLIN));
}

}  // namespace
}  // namespace keel::detail::tcp
