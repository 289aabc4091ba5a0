// What a locator holds, and which of its addresses are tried from where. Hosts here are made up,
// and nothing is sent to them.
#include "transports/tcp/locator.hpp"

#include "transports/tcp/ranking.hpp"
#include "transports/tcp/rig.hpp"

namespace keel::detail::tcp {
namespace {

using Texts = std::vector<std::string>;

constexpr Token this_host{std::byte{1}};
constexpr Token other_host{std::byte{2}};

Locator locator_of(const Token& host, const Texts& ips) {
  Locator locator{host, {}};
  for (const std::string& ip : ips) locator.addresses.push_back(parse_ip(ip, 9).value());
  return locator;
}

Host made_up_host() {
  Host host{this_host, {}};
  for (const auto& [ip, mask] : {std::pair{"127.0.0.1", "255.0.0.0"},
                                 {"172.17.0.1", "255.255.0.0"},
                                 {"10.9.9.1", "255.255.255.255"},
                                 {"192.168.4.1", "255.255.252.0"},
                                 {"fd00::1", "ffff:ffff::"}}) {
    host.interfaces.push_back({"any", parse_ip(ip, 0).value(), parse_ip(mask, 0).value()});
  }
  return host;
}

Texts chosen(const Token& host, const Texts& ips) {
  Texts texts;
  for (const Address& each : choose_addresses(locator_of(host, ips), made_up_host()).value()) {
    texts.push_back(to_string(each));
  }
  return texts;
}

TEST(TcpLocator, SameHostIsReachedOverLoopbackOrElseWhereItIsBound) {
  EXPECT_EQ(chosen(this_host, {"172.17.0.1", "127.0.0.1", "::1"}), Texts{"127.0.0.1:9"});
  EXPECT_EQ(chosen(this_host, {"172.17.0.1"}), Texts{"172.17.0.1:9"});
}

TEST(TcpLocator, CloneWithTheSameIdentityIsStillReached) {
  EXPECT_EQ(chosen(this_host, {"127.0.0.1", "192.168.4.2"}),
            (Texts{"127.0.0.1:9", "192.168.4.2:9"}));
}

TEST(TcpLocator, OtherHostIsTriedOnSharedSubnetsFirstAndNeverAtAnOwnAddress) {
  EXPECT_EQ(
      chosen(other_host, {"127.0.0.1", "172.17.0.1", "10.9.9.2", "192.168.7.2", "::1", "fd00::2"}),
      (Texts{"192.168.7.2:9", "[fd00::2]:9", "10.9.9.2:9"}));
  const Locator hidden = locator_of(other_host, {"127.0.0.1", "172.17.0.1"});
  EXPECT_TRUE(is_error(choose_addresses(hidden, made_up_host()).error(), Status::unreachable,
                       "tcp_interfaces"));
}

TEST(TcpLocator, ShortFormKeepsWhatFitsAndStillKnowsItsHost) {
  const auto kept = [](const Texts& ips, std::size_t room_bytes) {
    const Bytes packed = pack_short_locator(locator_of(this_host, ips), room_bytes);
    EXPECT_LE(packed.size(), room_bytes);
    const Locator locator = parse_short_locator(packed, made_up_host()).value();
    EXPECT_EQ(locator.host, this_host);
    Texts texts;
    for (const Address& each : locator.addresses) texts.push_back(to_string(each));
    return texts;
  };
  EXPECT_EQ(kept({"::1", "fd00::2", "fd00::3", "10.0.0.1", "127.0.0.1"}, 32),
            (Texts{"127.0.0.1:9", "[fd00::2]:9", "10.0.0.1:9"}));
  EXPECT_EQ(
      kept({"10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.0.5", "10.0.0.6"}, 32).back(),
      "10.0.0.5:9");
  EXPECT_TRUE(pack_short_locator(locator_of(this_host, {"fd00::2"}), 20).empty());
  const Bytes whole = pack_short_locator(locator_of(other_host, {"10.0.0.1"}), 32);
  EXPECT_NE(parse_short_locator(whole, made_up_host())->host, this_host);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_FALSE(parse_short_locator(std::span(whole).first(size), made_up_host()));
  }
}

Texts texts_of(const Locator& locator) {
  Texts texts;
  for (const Address& each : locator.addresses) texts.push_back(to_string(each));
  return texts;
}

Texts shortened(const Locator& locator) {
  return texts_of(parse_short_locator(pack_short_locator(locator, 32), made_up_host()).value());
}

TEST(TcpLocator, BothFamiliesGetRoomUnlessOneIsUnlikelyToWork) {
  Texts ips{"127.0.0.1"};
  for (int last = 1; last <= 40; ++last) ips.push_back("10.0.0." + std::to_string(last));
  ips.emplace_back("fd00::2");
  Locator locator = locator_of(other_host, ips);
  const Texts whole = texts_of(parse_locator(pack_locator(locator)).value());
  EXPECT_EQ(whole.size(), max_locator_addresses);
  EXPECT_EQ(whole.back(), "[fd00::2]:9");
  EXPECT_EQ(shortened(locator), (Texts{"127.0.0.1:9", "[fd00::2]:9", "10.0.0.1:9", "10.0.0.2:9"}));
  locator.likely_count = ips.size() - 1;
  EXPECT_EQ(shortened(locator).back(), "10.0.0.5:9");
}

TEST(TcpLocator, AdvertisedAddressKeepsItsPortAndIsTriedEvenIfThisHostHasIt) {
  Locator locator = locator_of(other_host, {"192.168.4.1", "127.0.0.1", "172.17.0.1"});
  locator.advertised_count = 1;
  locator.addresses.front().port = 17000;
  EXPECT_EQ(shortened(locator), texts_of(locator));
  const Locator read = parse_locator(pack_locator(locator)).value();
  EXPECT_EQ(read.addresses, locator.addresses);
  EXPECT_EQ(choose_addresses(read, made_up_host()).value(), std::vector{locator.addresses.front()});
}

TEST(TcpLocator, AdvertisedAddressesLeaveRoomForOneOfTheHostsOwn) {
  Locator locator = locator_of(
      other_host, {"192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4", "127.0.0.1", "10.0.0.2"});
  locator.advertised_count = 4;
  EXPECT_EQ(shortened(locator), (Texts{"192.0.2.1:9", "192.0.2.2:9", "127.0.0.1:9", "10.0.0.2:9"}));
}

TEST(TcpLocator, AddressesAreRankedByCarrierAndRoute) {
  Host host;
  std::vector<Address> addresses;
  for (const auto& [name, ip] : {std::pair{"unplugged", "10.1.0.1"},
                                 {"docker0", "10.2.0.1"},
                                 {"ib0", "10.3.0.1"},
                                 {"ib0:1", "10.3.0.2"},
                                 {"vpn", "10.4.0.1"},
                                 {"br0", "10.5.0.1"},
                                 {"lo", "127.0.0.1"}}) {
    addresses.push_back(parse_ip(ip, 9).value());
    host.interfaces.push_back({name, addresses.back(), {}, !host.interfaces.empty()});
  }
  const Ranking ranking = rank_addresses(
      addresses, host, {{{"br0", Family::v4}}, {{"vpn", Family::v4}}, {"br0", "docker0"}});
  EXPECT_EQ(texts_of({{}, ranking.addresses}),
            (Texts{"127.0.0.1:9", "10.5.0.1:9", "10.4.0.1:9", "10.3.0.1:9", "10.3.0.2:9",
                   "10.2.0.1:9", "10.1.0.1:9"}));
  EXPECT_EQ(ranking.likely_count, 5);
}

TEST(TcpLocator, UnknownHostIsTriedEverywhere) {
  EXPECT_EQ(chosen({}, {"127.0.0.1", "172.17.0.1", "10.9.9.2"}),
            (Texts{"10.9.9.2:9", "127.0.0.1:9", "172.17.0.1:9"}));
}

TEST(TcpLocator, PacksCompactlyAndRejectsDamage) {
  const Locator locator = locator_of(this_host, {"127.0.0.1", "10.0.0.1", "::1", "fd00::2"});
  const Bytes packed = pack_locator(locator);
  EXPECT_EQ(packed.size(), 64);
  EXPECT_EQ(parse_locator(packed)->addresses, locator.addresses);
  EXPECT_EQ(parse_locator(packed)->host, this_host);

  std::vector<Bytes> damaged{join({packed, packed}), packed};
  damaged.back()[20] = std::byte{5};  // the first address's family
  for (std::size_t size = 0; size < packed.size(); ++size) {
    damaged.push_back(join({std::span(packed).first(size)}));
  }
  for (const char* ip : {"0.0.0.0", "224.0.0.1", "fe80::1"}) {
    damaged.push_back(pack_locator(locator_of(this_host, {ip})));
  }
  for (const Bytes& bytes : damaged) {
    EXPECT_TRUE(is_error(parse_locator(bytes).error(), Status::invalid_argument, "damaged"));
  }
}

TEST(TcpLocator, WorkerIsReachedThroughItsLocator) {
  Node server;
  Node client;
  const Bytes locator = server.transport->serve(server.acceptor()).value();
  const auto routes = client.transport->routes(locator).value();
  ASSERT_EQ(routes.size(), 1);
  ASSERT_TRUE(routes.front().name.starts_with("tcp 127.0.0.1:"));
  client.dial(routes.front());
  EXPECT_TRUE(server.await_accepted(1));
}

TEST(TcpLocator, MissingInterfaceIsNamed) {
  Node node(Settings{{"tcp_interfaces", "lo,no-such"}});
  EXPECT_TRUE(is_error(node.transport->serve(node.acceptor()).error(), Status::invalid_argument,
                       "'no-such', which does not exist"));
}

}  // namespace
}  // namespace keel::detail::tcp
