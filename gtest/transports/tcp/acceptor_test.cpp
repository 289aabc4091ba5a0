// A port accepts lanes, and limits pending connections in time and in number.
#include "failure/ordinary_user.hpp"
#include "transports/pending_limit.hpp"
#include "transports/tcp/beacon.hpp"
#include "transports/tcp/rig.hpp"

namespace keel::detail::tcp {
namespace {

bool is_turned_away(const RawSocket& socket) { return socket.is_ready(POLLRDHUP, wait_limit); }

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

TEST(TcpAcceptor, SilenceAndHalfAPrefaceTimeOut) {
  Node node(Settings{{"handshake_timeout", "20ms"}});
  const std::uint16_t port = node.listen();
  const RawSocket silent = RawSocket::connected_to(port);
  const RawSocket halting = RawSocket::connected_to(port);
  halting.write(bytes_of(preface_magic));
  ASSERT_TRUE(node.await_strangers(2));
  EXPECT_TRUE(is_turned_away(silent) && is_turned_away(halting));
  EXPECT_TRUE(node.reactor->timers().empty());
}

TEST(TcpAcceptor, PrefaceMayComeByteByByte) {
  Node node;
  const RawSocket peer = RawSocket::connected_to(node.listen());
  const Preface preface{.role = Role::data};
  for (const std::byte byte : bytes_of(preface)) {
    node.settle();
    peer.write(std::span(&byte, 1));
  }
  EXPECT_TRUE(node.await_accepted(1));
  EXPECT_EQ(node.strangers(), 0);
}

TEST(TcpAcceptor, OldestPendingConnectionsAreEvicted) {
  Node node(Settings{{"pending_connections", "2"}, {"handshake_timeout", "1h"}});
  const std::uint16_t port = node.listen();
  std::vector<RawSocket> strangers;
  while (strangers.size() < 5) strangers.push_back(RawSocket::connected_to(port));
  const RawSocket peer = RawSocket::introduced_to(port, Role::data);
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
  late.write(bytes_of(Preface{.role = Role::data}));
  EXPECT_TRUE(node.await_accepted(1));
  EXPECT_EQ(node.strangers(), 0);
}

TEST(TcpAcceptor, SilentConnectionsOfAllPortsAndWorkersShareAnEighthOfTheDescriptors) {
  const test::OrdinaryUser user;
  const DescriptorLimit limit(160);
  const Settings patient{{"handshake_timeout", "1h"}};
  Node first(patient);
  Node second(patient);
  const auto other_port = first.transport->listen("127.0.0.1:0", first.acceptor()).value();
  std::vector<RawSocket> silent_clients;
  const auto add_silent_clients = [&](const Node& node, std::uint16_t port) {
    for (int count = 0; count < 15; ++count)
      silent_clients.push_back(RawSocket::connected_to(port));
    node.settle();
  };
  add_silent_clients(first, first.listen());
  add_silent_clients(first, other_port->number());
  ASSERT_TRUE(first.await_strangers(30 - 20));
  EXPECT_TRUE(is_turned_away(silent_clients[9]));
  EXPECT_FALSE(silent_clients[10].is_hung_up());

  // The first worker holds the whole share, and the second still has room for a late preface.
  add_silent_clients(second, second.listen());
  ASSERT_TRUE(second.await_strangers(15 - 4));
  silent_clients.back().write(bytes_of(Preface{.role = Role::data}));
  EXPECT_TRUE(second.await_accepted(1));
}

TEST(TcpAcceptor, SilentConnectionGivesTheLastDescriptorToAClient) {
  const test::OrdinaryUser user;
  Node node(Settings{{"handshake_timeout", "1h"}});
  const RawSocket silent = RawSocket::connected_to(node.listen());
  ASSERT_TRUE(node.run_until([&] { return !node.reactor->timers().empty(); }));
  const RawSocket client = RawSocket::introduced_to(node.port->number());
  {
    const NoDescriptors none;
    ASSERT_TRUE(node.await_accepted(1));
  }
  EXPECT_TRUE(is_turned_away(silent));
  EXPECT_EQ(node.reactor->counters().accepts_refused, 0);
}

TEST(PendingSlots, AChildOfForkStartsFromZero) {
  constexpr PendingStage stage = PendingStage::handshake;
  const Node node;  // its descriptors make the process count its forks
  std::optional<PendingSlot> inherited(std::in_place, stage, 5);
  const auto count_in_child = [&] {
    const PendingSlot own(stage);
    inherited.reset();
    _exit(static_cast<int>(PendingSlot::in_process(stage)));
  };
  EXPECT_EXIT(count_in_child(), testing::ExitedWithCode(1), "");
  EXPECT_EQ(PendingSlot::in_process(stage), 5);
}

TEST(TcpAcceptor, PortIsNotSharedWithAnotherListener) {
  Node node;
  const std::string taken = to_string(loopback(node.listen()));
  EXPECT_TRUE(is_error(node.transport->listen(taken, node.acceptor()).error(), Status::system_error,
                       "in use"));
}

TEST(TcpAcceptor, ClientThatLooksLikeABeaconSynIsServed) {
  Node node;
  const Descriptor client =
      start_connecting(loopback(node.listen()), {}, beacon_segment_bytes).value();
  pollfd connected{client.get(), POLLOUT, 0};
  ASSERT_EQ(poll(&connected, 1, wait_limit.count()), 1);
  const Preface preface{.role = Role::data};
  ASSERT_EQ(send(client.get(), &preface, sizeof preface, 0), sizeof preface);
  EXPECT_TRUE(node.await_accepted(1));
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
  const RawSocket first = RawSocket::introduced_to(port, Role::data);
  const RawSocket second = RawSocket::introduced_to(port, Role::data);
  ASSERT_TRUE(node.await_accepted(1));
  EXPECT_TRUE(is_turned_away(second));
  EXPECT_EQ(node.listen(to_string(loopback(port))), port);
  first.write(framed(pattern(8, 1)));
  EXPECT_TRUE(node.run_until([&] { return node.accepted.front().frames.size() == 1; }));
  EXPECT_EQ(node.accepted.size(), 1);
}

}  // namespace
}  // namespace keel::detail::tcp
