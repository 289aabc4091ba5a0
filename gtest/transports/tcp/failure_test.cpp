// A lane fails on evidence alone, with a true status, and after all that arrived.
#include <sys/resource.h>

#include "transports/tcp/rig.hpp"

namespace keel::detail::tcp {
namespace {

using namespace std::chrono_literals;

TEST_F(TcpRawPeer, HangUpFollowsWholeFramesAndLeavesNothingReadable) {
  const Bytes frame = framed(pattern(100, 1));
  peer.write(join({frame, std::span(frame).first(50)}));
  peer.close();
  EXPECT_TRUE(is_error(node.await_failure(lane()), Status::peer_failed, "127.0.0.1:"));
  EXPECT_EQ(lane().frames, std::vector<Bytes>{pattern(100, 1)});
  EXPECT_TRUE(node.reactor->arm());
  EXPECT_EQ(node.reactor->poll(), 0);
}

TEST_F(TcpRawPeer, WriteErrorWaitsUntilAllInputIsDelivered) {
  for (int count = 0; count < 20; ++count) peer.write(framed(pattern(500, 1)));
  peer.reset();
  std::ignore = lane().fill(8);
  EXPECT_FALSE(lane().failure);
  EXPECT_TRUE(is_error(node.await_failure(lane()), Status::peer_failed, "reset"));
  EXPECT_EQ(lane().frames.size(), 20);
}

TEST(TcpFailure, BadPrefixIsAProtocolError) {
  Node node;
  const std::uint16_t port = node.listen();
  for (const Prefix prefix :
       {Prefix{0, Kind::frame}, Prefix{max_frame_bytes + 1, Kind::frame}, Prefix{~0U, Kind::frame},
        Prefix{0, Kind::chunk}, Prefix{max_chunk_bytes + 1, Kind::chunk}, Prefix{8, Kind{0}},
        Prefix{8, Kind{99}}, refusal}) {
    const RawSocket peer = RawSocket::introduced_to(port, Role::lone_data);
    peer.write(join({framed(pattern(8, 1)), bytes_of(prefix)}));
    ASSERT_TRUE(node.await_accepted(node.accepted.size() + 1));
    EXPECT_TRUE(is_error(node.await_failure(node.accepted.back()), Status::protocol_error));
    EXPECT_EQ(node.accepted.back().frames.size(), 1);
  }
}

TEST(TcpFailure, ClosedPortIsUnreachable) {
  Node node;
  const RawSocket holder = RawSocket::listening();
  const RawSocket no_listener = RawSocket::connected_to(holder.port());
  const RecordedLane& lane = node.dial(no_listener.port());
  EXPECT_FALSE(lane.send(pattern(8, 1)));
  EXPECT_TRUE(is_error(node.await_failure(lane), Status::unreachable, "refused"));
  EXPECT_FALSE(lane.writable);
}

TEST(TcpFailure, AcceptorThatHangsUpHasFailedAndIsNotUnreachable) {
  Node node;
  RawSocket listener = RawSocket::listening();
  const RecordedLane& closed = node.dial(listener.port());
  listener.accept().close();
  const RecordedLane& never_accepted = node.dial_with_sentinel(listener.port());
  listener.close();
  EXPECT_TRUE(is_error(node.await_failure(closed), Status::peer_failed));
  EXPECT_TRUE(is_error(node.await_failure(never_accepted), Status::peer_failed));
}

TEST(TcpFailure, CloseWhileConnectingEndsAllCalls) {
  Node node;
  const RawSocket listener = RawSocket::listening();
  const RecordedLane& lane = node.dial_with_sentinel(listener.port());
  lane.lane->close();
  node.settle();
  EXPECT_FALSE(lane.writable || lane.failure);
  EXPECT_TRUE(node.reactor->timers().empty());
}

TEST(TcpFailure, EndOfTheSentinelAloneIsNoEvidence) {
  Node node;
  const RawSocket listener = RawSocket::listening();
  for (const auto end : {&RawSocket::close, &RawSocket::reset}) {
    const RecordedLane& lane = node.dial_with_sentinel(listener.port());
    const RawSocket data = listener.accept();
    RawSocket sentinel = listener.accept();
    ASSERT_TRUE(node.run_until([&] { return lane.writable; }));
    ASSERT_EQ(sentinel.read(sizeof(Preface)).size(), sizeof(Preface));
    (sentinel.*end)();
    node.settle();
    data.write(framed(pattern(8, 1)));
    ASSERT_TRUE(node.run_until([&] { return !lane.frames.empty() || lane.failure; }));
    node.settle();
    EXPECT_FALSE(lane.failure);
  }
}

// The cases share one test, because each takes the whole of `peer_timeout`.
TEST(TcpFailure, SilenceIsReportedInTimeButASlowPeerIsNot) {
  Node node(Settings{{"peer_timeout", "3s"}});
  const RawSocket never_accepts = RawSocket::listening();
  const RecordedLane& slow = node.dial_with_sentinel(never_accepts.port());
  const RawSocket listener = RawSocket::listening();
  const RecordedLane& outgoing = node.dial_with_sentinel(listener.port());
  std::vector<RawSocket> cut_off;
  while (cut_off.size() < 2) cut_off.push_back(listener.accept());

  // Three incoming lanes, whose sentinels come first, last, and just as the port closes.
  const std::uint16_t port = node.listen();
  for (const auto& [role, token] : {std::pair{Role::sentinel, 1},
                                    {Role::data, 2},
                                    {Role::data, 1},
                                    {Role::sentinel, 2},
                                    {Role::data, 3},
                                    {Role::sentinel, 3}}) {
    node.settle();
    cut_off.push_back(RawSocket::introduced_to(port, role, static_cast<std::uint8_t>(token)));
  }
  node.port->close();
  ASSERT_EQ(node.accepted.size(), 3);
  ASSERT_TRUE(slow.writable && outgoing.writable);
  std::ignore = slow.fill(max_frame_bytes);

  const TimePoint start = Reactor::now();
  for (const RawSocket& socket : cut_off) socket.go_silent();
  // Unacknowledged data stops the keepalive of the data connections, and leaves only the sentinels.
  ASSERT_TRUE(outgoing.send(pattern(8, 1)));
  for (const RecordedLane& lane : node.accepted) ASSERT_TRUE(lane.send(pattern(8, 1)));
  const RawSocket black_hole = RawSocket::listening();
  black_hole.go_silent();
  const RecordedLane& unanswered = node.dial(black_hole.port());

  EXPECT_TRUE(is_error(node.await_failure(outgoing), Status::peer_failed, "silent"));
  for (const RecordedLane& lane : node.accepted) {
    EXPECT_TRUE(is_error(node.await_failure(lane), Status::peer_failed, "peer_timeout"));
  }
  EXPECT_LT(Reactor::now() - start, 3s + 1s);
  EXPECT_TRUE(is_error(node.await_failure(unanswered), Status::unreachable, "peer_timeout"));
  node.settle();
  EXPECT_FALSE(slow.failure);
}

// Leaves the process no descriptor to open.
class NoDescriptors : Pinned {
 public:
  NoDescriptors() {
    getrlimit(RLIMIT_NOFILE, &usual_);
    const rlimit lower{std::min<rlim_t>(usual_.rlim_cur, 256), usual_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &lower);
    while (Descriptor next = Descriptor::open([] { return dup(STDERR_FILENO); })) {
      held_.push_back(std::move(next));
    }
  }
  ~NoDescriptors() { setrlimit(RLIMIT_NOFILE, &usual_); }

 private:
  rlimit usual_{};
  std::vector<Descriptor> held_;
};

TEST(TcpFailure, LackOfDescriptorsOnEitherSideNamesTheLimit) {
  Node server(Settings{{"log_level", "off"}});
  Node client;
  const RecordedLane& lane = client.dial(server.listen());
  const Route route = to_routes(std::array{loopback(server.port->number())}).front();
  ASSERT_TRUE(server.await_accepted(1));
  const RecordedLane& refused = client.dial(route);
  Error own;
  {
    const NoDescriptors none;
    own = client.transport->dial(route).error();
    ASSERT_TRUE(server.run_until([&] { return server.reactor->counters().accepts_refused == 1; }));
  }
  EXPECT_TRUE(is_error(own, Status::limit_reached, "RLIMIT_NOFILE"));
  EXPECT_TRUE(is_error(client.await_failure(refused), Status::limit_reached, "RLIMIT_NOFILE"));
  EXPECT_FALSE(lane.failure);
}

TEST(TcpFailure, RefusedSentinelFailsItsLane) {
  Node node;
  const RawSocket listener = RawSocket::listening();
  const RecordedLane& lane = node.dial_with_sentinel(listener.port());
  const RawSocket data = listener.accept();
  listener.accept().write(bytes_of(refusal));
  EXPECT_TRUE(is_error(node.await_failure(lane), Status::limit_reached, "RLIMIT_NOFILE"));
}

TEST(TcpFailure, LackOfPortsNamesTheLimit) {
  const RawSocket listener = RawSocket::listening();
  for (const int code : {EADDRNOTAVAIL, EADDRINUSE}) {
    EXPECT_TRUE(is_error(connect_error(loopback(listener.port()), code), Status::limit_reached,
                         "net.ipv4.ip_local_port_range"));
  }
}

}  // namespace
}  // namespace keel::detail::tcp
