// A port hands out lanes, and bounds strangers in time and in number.
#include "transports/tcp/rig.hpp"

namespace keel::detail::tcp {
namespace {

bool is_turned_away(const RawSocket& socket) { return socket.is_ready(POLLRDHUP, patience); }

TEST(TcpAcceptor, WrongPrefaceIsDroppedAtOnce) {
  Node node(Settings{{"handshake_timeout", "1h"}});
  const std::uint16_t port = node.listen();
  const Preface unknown_role{.role = Role{9}};
  for (const ConstBytes opening : {test::bytes_of_text("GET / HTTP/1.1\r\nHost: a\r\n\r\n"),
                                   test::bytes_of_text("\n"), bytes_of(unknown_role)}) {
    const RawSocket stranger = RawSocket::connected_to(port);
    stranger.write(opening);
    ASSERT_TRUE(node.await_strangers(node.strangers() + 1));
    EXPECT_TRUE(is_turned_away(stranger));
  }
  EXPECT_TRUE(node.accepted.empty());
}

TEST(TcpAcceptor, SilenceHalfAPrefaceAndALoneSentinelTimeOut) {
  Node node(Settings{{"handshake_timeout", "20ms"}});
  const std::uint16_t port = node.listen();
  const RawSocket silent = RawSocket::connected_to(port);
  const RawSocket halting = RawSocket::connected_to(port);
  halting.write(bytes_of(preface_magic));
  const RawSocket sentinel = RawSocket::introduced_to(port, Role::sentinel);
  ASSERT_TRUE(node.await_strangers(3));
  EXPECT_TRUE(is_turned_away(silent) && is_turned_away(halting) && is_turned_away(sentinel));
  EXPECT_TRUE(node.reactor->timers().empty());
}

TEST(TcpAcceptor, PrefaceMayComeByteByByte) {
  Node node;
  const RawSocket peer = RawSocket::connected_to(node.listen());
  const Preface preface{.role = Role::lone_data};
  for (const std::byte byte : bytes_of(preface)) {
    node.settle();
    peer.write(std::span(&byte, 1));
  }
  EXPECT_TRUE(node.await_accepted(1));
  EXPECT_EQ(node.strangers(), 0);
}

TEST(TcpAcceptor, OldestStrangersMakeWay) {
  Node node(Settings{{"pending_connections", "2"}, {"handshake_timeout", "1h"}});
  const std::uint16_t port = node.listen();
  std::vector<RawSocket> strangers;
  while (strangers.size() < 5) strangers.push_back(RawSocket::connected_to(port));
  const RawSocket peer = RawSocket::introduced_to(port, Role::lone_data);
  ASSERT_TRUE(node.await_accepted(1));
  EXPECT_EQ(node.strangers(), 3);
  EXPECT_TRUE(is_turned_away(strangers[0]) && is_turned_away(strangers[2]));
  EXPECT_FALSE(strangers[3].is_hung_up() || strangers[4].is_hung_up());
}

TEST(TcpAcceptor, PrefaceThatHasArrivedSavesAConnectionFromEviction) {
  Node node(Settings{{"pending_connections", "2"}, {"handshake_timeout", "1h"}});
  const std::uint16_t port = node.listen();
  const RawSocket late = RawSocket::connected_to(port);
  node.settle();
  const std::array others{RawSocket::connected_to(port), RawSocket::connected_to(port)};
  late.write(bytes_of(Preface{.role = Role::lone_data}));
  EXPECT_TRUE(node.await_accepted(1));
  EXPECT_EQ(node.strangers(), 0);
}

TEST(TcpAcceptor, SentinelPairsOnlyWithItsOwnLaneAndEndsWithIt) {
  Node node(Settings{{"handshake_timeout", "20ms"}});
  const std::uint16_t port = node.listen();
  const RawSocket data = RawSocket::introduced_to(port, Role::data, 1);
  const RawSocket other = RawSocket::introduced_to(port, Role::sentinel, 2);
  const RawSocket own = RawSocket::introduced_to(port, Role::sentinel, 1);
  ASSERT_TRUE(node.await_strangers(1));
  EXPECT_TRUE(is_turned_away(other));
  EXPECT_FALSE(own.is_hung_up());
  node.accepted.clear();
  EXPECT_TRUE(is_turned_away(own));
}

TEST(TcpAcceptor, CloseFromTheAcceptorFreesThePortAndSparesTheLane) {
  Node node;
  node.port = node.transport
                  ->listen("127.0.0.1:0",
                           [&](std::unique_ptr<Lane> lane) {
                             node.accepted.emplace_back(std::move(lane));
                             node.port->close();
                           })
                  .value();
  const std::uint16_t port = node.port->number();
  const RawSocket first = RawSocket::introduced_to(port, Role::data, 1);
  const RawSocket second = RawSocket::introduced_to(port, Role::lone_data);
  ASSERT_TRUE(node.await_accepted(1));
  EXPECT_TRUE(is_turned_away(second));
  EXPECT_EQ(node.listen(to_string(loopback(port))), port);
  first.write(framed(pattern(8, 1)));
  EXPECT_TRUE(node.run_until([&] { return node.accepted.front().frames.size() == 1; }));
  EXPECT_EQ(node.accepted.size(), 1);
}

}  // namespace
}  // namespace keel::detail::tcp
