// The provider between hosts: outages, firewalls, NAT and host names.
#include <sys/mount.h>

#include <cstring>
#include <future>

#include "failure/two_hosts.hpp"
#include "ofi/rig.hpp"

namespace keel::test {
namespace {

class OfiNetwork : public testing::Test {
 protected:
  void SetUp() override { KEEL_SKIP_WITHOUT(has_packet_filter(), "namespaces, ip, nft and tc"); }
};

// It leaves the calling thread on that host, from where its endpoints then dial.
Info hints_on(const Host& host) {
  host.enter();
  Info hints = make_hints();
  unsetenv("KEEL_TCP_INTERFACES");
  setenv("KEEL_PEER_TIMEOUT", "3s", 1);
  return hints;
}

// An endpoint on each host, each in the other's address vector, and connected.
struct ConnectedPair {
  explicit ConnectedPair(const TwoHosts& hosts)
      : far(hints_on(hosts.first)),
        server(far.add_node()),
        near(hints_on(hosts.second)),
        client(near.add_node()),
        to_server(near.insert(server.name())),
        to_client(far.insert(client.name())) {
    send_confirmed(client, to_server, server);
  }

  Site far;
  const Node server;
  Site near;
  const Node client;
  const fi_addr_t to_server;
  const fi_addr_t to_client;
};

TEST_F(OfiNetwork, AnEntryWorksAgainAfterAnOutageAndEveryLossIsReported) {
  isolated([] {
    const TwoHosts hosts;
    const auto [far, server, near, client, to_server, to_client] = ConnectedPair(hosts);

    hosts.first.run("nft 'table inet t { chain c { type filter hook input priority 0; drop; }; }'");
    must(fi_tinject(client.endpoint, nullptr, 0, to_server, 1));
    must(send_with(client, to_server, 1, FI_TRANSMIT_COMPLETE));
    EXPECT_EQ(client.next().err, FI_ECONNRESET);
    hosts.first.run("nft delete table inet t");

    send_confirmed(client, to_server, server, 1);
    must(fi_trecv(server.endpoint, nullptr, 0, nullptr, to_client, 1, 0, nullptr));
    EXPECT_EQ(server.next().err, FI_ECONNRESET);
    must(fi_trecv(server.endpoint, nullptr, 0, nullptr, to_client, 1, 0, nullptr));
    EXPECT_EQ(server.succeed().source, to_client);
    send_confirmed(server, to_client, client);
  });
}

// The peer's window is closed, and then its message would reset a closed socket.
TEST_F(OfiNetwork, ClosingWaitsForInjectsThatAreStillInTheSocket) {
  isolated([] {
    const TwoHosts hosts;
    hosts.first.run("echo 4096 16384 16384 >/proc/sys/net/ipv4/tcp_rmem");
    hosts.second.run("echo 4096 1000000 1000000 >/proc/sys/net/ipv4/tcp_wmem");
    ConnectedPair pair(hosts);
    Data data(1900);
    for (int each = 0; each < 100; ++each)
      must(fi_tinject(pair.client.endpoint, data.data(), data.size(), pair.to_server, 1));
    auto closed =
        std::async(std::launch::async, [&] { pair.near.close(pair.client.endpoint->fid); });
    EXPECT_EQ(closed.wait_for(std::chrono::milliseconds(1500)), std::future_status::timeout);
    must(fi_tinject(pair.server.endpoint, nullptr, 0, pair.to_client, 1));
    for (int each = 0; each < 100; ++each) {
      must(receive_with(pair.server, 1, 0, nullptr, &data));
      pair.server.succeed();
    }
  });
}

TEST_F(OfiNetwork, AServiceBehindANatNeedsOnlyItsOwnPort) {
  isolated([] {
    const TwoHosts hosts;
    hosts.first.run(
        "nft 'table ip t { chain nat { type nat hook prerouting priority -100; tcp dport 17000 "
        "redirect to 7000; }; chain in { type filter hook input priority 0; tcp flags syn tcp "
        "dport != 7000 drop; }; }'");
    Site far(hints_on(hosts.first));
    const Node server = far.add_service(nullptr, "7000");
    Site near(hints_on(hosts.second));
    const Node client = near.add_node();
    send_confirmed(client, near.insert("10.0.0.1", "17000"), server);
    send_confirmed(server, far.insert(client.name()), client);
  });
}

TEST_F(OfiNetwork, AServiceIsKnownOnlyByTheAddressThatItHasComeFrom) {
  isolated([] {
    const TwoHosts hosts;
    Site far(hints_on(hosts.first));
    const Node server = far.add_node();
    hosts.second.ip("link add inner up type bridge\naddress add 192.168.7.1/24 dev inner");
    for (const char* elsewhere : {"127.0.0.1", "192.168.7.1"}) (void)far.insert(elsewhere, "7000");
    const fi_addr_t to_client = far.insert("10.0.0.2", "7000");
    Site near(hints_on(hosts.second));
    const Node client = near.add_service(nullptr, "7000");
    must(send_with(client, near.insert(server.name()), 1, 0));
    must(receive_with(server, 1, 0, nullptr));
    for (bool is_quiet = true; is_quiet;) {
      hosts.second.enter();
      (void)client.is_quiet();
      hosts.first.enter();
      is_quiet = server.is_quiet();
    }
    EXPECT_EQ(server.succeed().source, to_client);
  });
}

TEST_F(OfiNetwork, AHostNameOfTheGreatestLengthLeadsToItsService) {
  isolated([] {
    const std::string label(63, 'a');
    const std::string host = label + '.' + label + '.' + label + '.' + label.substr(2);
    must(mount("none", "/run", "tmpfs", 0, nullptr));
    write_file("/run/hosts", "127.0.0.1 " + host + '\n');
    must(mount("/run/hosts", "/etc/hosts", nullptr, MS_BIND, nullptr));
    Site site;
    const Node client = site.add_node();
    const Node server = site.add_service(host.c_str(), "7000");
    send_confirmed(client, site.insert(host.c_str(), "7000"), server);
    FabricName name{};
    const Info info = get_info(make_hints(), host.c_str(), "7000");
    std::memcpy(name.data(), info->dest_addr, info->dest_addrlen);
    send_confirmed(client, site.insert(name), server);
  });
}

}  // namespace
}  // namespace keel::test
