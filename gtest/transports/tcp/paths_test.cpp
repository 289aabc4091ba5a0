// Which further routes a side makes of its peer's offer. Hosts here are made up, and nothing is
// sent to them.
#include "transports/tcp/paths.hpp"

#include <gtest/gtest.h>

namespace keel::detail::tcp {
namespace {

class TcpPaths : public testing::Test {
 protected:
  using Texts = std::vector<std::string>;

  static Address at(const std::string& ip, std::uint16_t port = 0) {
    return parse_ip(ip, port).value();
  }
  /// The interface "ethN" is on the subnet 10.0.N.0.
  static Host host_with(const Texts& ips) {
    Host host;
    for (const std::string& ip : ips) {
      host.interfaces.push_back({"eth" + ip.substr(5, 1), at(ip), at("255.255.255.0")});
    }
    return host;
  }
  Bytes offer(const Ends& as_server_sees_it) const {
    std::vector<Address> addresses;
    for (const Interface& each : server.interfaces) addresses.push_back(each.address);
    return pack_offer(as_server_sees_it, 9, number_links(addresses, server));
  }
  /// The client's, each as its name and its link.
  Texts routes(const Ends& as_client_sees_it, ConstBytes offered, const Texts& allowed = {}) const {
    const auto find_link = [this](const Address& target) {
      return is_on_subnet(target, client) ? "eth" + std::to_string(int(target.ip[2]))
                                          : client.interfaces[0].name;
    };
    Texts texts;
    for (const JoinRoute& each :
         list_join_routes(read_offer(as_client_sees_it, offered, true, client), {}, client,
                          find_link, allowed)) {
      texts.push_back(each.route.name.substr(std::strlen("tcp ")) +
                      (each.is_rail ? " rail " : " spare ") + std::to_string(each.link));
    }
    return texts;
  }

  Host client = host_with({"10.0.0.2", "10.0.1.2"});
  Host server = host_with({"10.0.0.1", "10.0.1.1", "10.0.1.7", "10.0.2.1"});
  Ends direct{at("10.0.0.2", 5), at("10.0.0.1", 1)};
  Bytes direct_offer = offer({direct.peer, direct.own});
};

TEST_F(TcpPaths, EachOwnLinkCarriesAtMostOneRail) {
  EXPECT_EQ(routes(direct, direct_offer), (Texts{"10.0.0.1:1 rail 0", "10.0.0.1:9 rail 0",
                                                 "10.0.1.1:9 rail 1", "10.0.2.1:9 spare 2"}));
}

TEST_F(TcpPaths, TheSettingLimitsTheOwnLinks) {
  EXPECT_EQ(routes(direct, direct_offer, {"eth0"}),
            (Texts{"10.0.0.1:1 rail 0", "10.0.0.1:9 rail 0", "10.0.2.1:9 spare 2"}));
}

TEST_F(TcpPaths, AProxyIsNeverBypassed) {
  const Ends to_proxy{direct.own, at("10.0.0.8", 1)};
  EXPECT_EQ(routes(to_proxy, offer({direct.peer, at("10.0.0.8", 6)})), Texts{"10.0.0.8:1 rail 0"});
}

TEST_F(TcpPaths, OnlyAPeerOnThisHostCanSurelyDialBack) {
  EXPECT_FALSE(read_offer(direct, direct_offer, true, client).can_be_dialled);
  const Ends local{at("127.0.0.1", 5), at("127.0.0.1", 1)};
  EXPECT_TRUE(read_offer(local, offer({local.peer, local.own}), true, client).can_be_dialled);
  const Bytes translated = offer({local.peer, at("127.0.0.1", 6)});
  EXPECT_FALSE(read_offer(local, translated, true, client).can_be_dialled);
}

TEST_F(TcpPaths, APublishedPortIsNoProxy) {
  const Ends to_outer{direct.own, at("10.0.0.8", 80)};
  EXPECT_TRUE(read_offer(to_outer, direct_offer, true, client).has_no_proxy);
  const Bytes proxied = offer({direct.peer, at("10.0.0.8", 6)});
  EXPECT_FALSE(read_offer(to_outer, proxied, true, client).has_no_proxy);
}

TEST_F(TcpPaths, ADetourToTheFirstAddressIsTheWorstPath) {
  client = host_with({"10.0.1.2"});
  EXPECT_EQ(routes(direct, direct_offer), (Texts{"10.0.1.1:9 rail 1", "10.0.2.1:9 spare 2",
                                                 "10.0.0.1:1 spare 8", "10.0.0.1:9 spare 8"}));
}

TEST_F(TcpPaths, AnOfferNeverLeadsToThisHost) {
  server = host_with({"10.0.0.1", "10.0.1.2"});
  EXPECT_FALSE(read_offer(direct, offer({direct.peer, direct.own}), true, client).has_other_links);
  const std::array addresses{LinkAddress{at("10.0.0.1"), 0}, LinkAddress{at("127.0.0.1"), 1}};
  const Bytes with_loopback = pack_offer({direct.peer, direct.own}, 9, addresses);
  EXPECT_FALSE(read_offer(direct, with_loopback, true, client).has_other_links);
}

TEST_F(TcpPaths, ADamagedOfferLeavesTheRouteThatWasDialled) {
  for (std::size_t at_byte = 0; at_byte < direct_offer.size(); ++at_byte) {
    Bytes damaged = direct_offer;
    damaged[at_byte] = ~damaged[at_byte];
    EXPECT_EQ(routes(direct, damaged).at(0), "10.0.0.1:1 rail 0");
    EXPECT_EQ(routes(direct, std::span(direct_offer).first(at_byte)).at(0), "10.0.0.1:1 rail 0");
  }
}

}  // namespace
}  // namespace keel::detail::tcp
