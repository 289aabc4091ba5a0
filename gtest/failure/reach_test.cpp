// A worker is reached behind a firewall or NAT, among many interfaces, and after its address
// changes.
#include "failure/two_hosts.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

class Reach : public testing::Test {
 protected:
  void SetUp() override { KEEL_SKIP_WITHOUT(has_packet_filter(), "namespaces, ip, nft and tc"); }
};

// The calling thread stays in the host's network namespace afterwards.
Worker worker_on(const Host& host, Settings settings = {}) {
  host.enter();
  settings.insert(settings.begin(),
                  {{"tcp_interfaces", "all"}, {"transports", "tcp"}, {"peer_timeout", "3s"}});
  return make_worker(settings);
}

// Connects a new client from `host`. Returns the remote address that it reached, or its error.
std::string dial_from(const Host& host, Worker& server, const Address& address) {
  Worker client = worker_on(host, {{"log_level", "off"}});
  const Endpoint endpoint = client.connect(address).value();
  const Request connected = client.connected(endpoint);
  Status status = Status::pending;
  while ((status = client.wait(connected, 1ms).status) == Status::pending) server.progress();
  const EndpointInfo info = client.info(endpoint).value();
  return status == Status::ok ? info.remote : info.error.message;
}

void expect_both_forms_lead_to(const std::string& start, const Host& home, Worker& server,
                               const Host& from) {
  home.enter();
  for (const Address& address : {server.address().value(), server.short_address().value()}) {
    EXPECT_EQ(dial_from(from, server, address).substr(0, start.size()), start);
  }
}

TEST_F(Reach, WorkersTakeTheFreePortsOfTheRangeAndThenNameIt) {
  isolated([] {
    const TwoHosts hosts;
    const Settings range{{"tcp_ports", "7000-7002"}};
    Worker first = worker_on(hosts.first, range);
    Worker second = worker_on(hosts.first, range);
    Worker third = worker_on(hosts.first, range);
    ASSERT_TRUE(first.listen(":7001").ok());
    expect_both_forms_lead_to("10.0.0.1:7000", hosts.first, first, hosts.second);
    expect_both_forms_lead_to("10.0.0.1:7002", hosts.first, second, hosts.second);
    hosts.first.enter();
    EXPECT_TRUE(is_error(third.address().error(), Status::limit_reached, "tcp_ports"));
    first = Worker();
    expect_both_forms_lead_to("10.0.0.1:7000", hosts.first, third, hosts.second);
  });
}

TEST_F(Reach, AnAdvertisedAddressAndPortLeadIntoAContainer) {
  isolated([] {
    const TwoHosts hosts;
    const Host container;
    container.link("eth0", hosts.first, "inner");
    hosts.first.ip("address add 172.17.0.1/16 dev inner");
    container.ip("address add 172.17.0.2/16 dev eth0\nroute add default via 172.17.0.1");
    hosts.first.run(
        "echo 1 >/proc/sys/net/ipv4/ip_forward && nft 'table ip t { chain c { type nat hook "
        "prerouting priority -100; tcp dport 17000 dnat to 172.17.0.2:7000; }; }'");
    Worker server =
        worker_on(container, {{"tcp_ports", "7000"}, {"tcp_advertise", "10.0.0.1:17000"}});
    expect_both_forms_lead_to("10.0.0.1:17000", container, server, hosts.second);
    EXPECT_TRUE(is_error(worker_on(container, {{"tcp_advertise", "224.0.0.1"}}).address().error(),
                         Status::invalid_argument, "tcp_advertise"));
  });
}

TEST_F(Reach, AListenersPortAlsoLeadsToItsWorkerByAddress) {
  isolated([] {
    const TwoHosts hosts;
    hosts.first.run(
        "nft 'table inet t { chain c { type filter hook input priority 0; tcp flags syn tcp dport "
        "!= 7000 reject with tcp reset; }; }'");
    Worker server = worker_on(hosts.first);
    ASSERT_TRUE(server.listen(":7000").ok());
    const Address address = server.address().value();
    Worker client = worker_on(hosts.second, {{"log_level", "off"}});
    const auto finish = [&](Request request) {
      Status status = Status::pending;
      while ((status = client.wait(request, 1ms).status) == Status::pending) server.progress();
      return status;
    };
    const auto dial_by_address = [&] {
      const Endpoint endpoint = client.connect(address).value();
      const Status status = finish(client.connected(endpoint));
      (void)finish(client.close(endpoint));
      return status;
    };
    const Endpoint by_listener = client.connect("10.0.0.1:7000").value();
    ASSERT_EQ(finish(client.connected(by_listener)), Status::ok);
    EXPECT_EQ(dial_by_address(), Status::ok);
    EXPECT_EQ(finish(client.close(by_listener)), Status::ok);
    EXPECT_EQ(dial_by_address(), Status::unreachable);
  });
}

TEST_F(Reach, BridgesDoNotCrowdOutEitherFamilyAndAWarningSaysWhatIsLeftOut) {
  isolated([] {
    const Host crowded;
    std::string lines;
    for (int number = 1; number <= 40; ++number) {
      const std::string name = "br" + std::to_string(number);
      lines += "link add " + name + " up type bridge\n";
      lines += "address add 172.20." + std::to_string(number) + ".1/24 dev " + name + "\n";
    }
    crowded.ip("link add down0 up type veth peer name down1\naddress add 10.7.0.1/24 dev down0");
    crowded.ip(lines);
    const Host by_v4;
    const Host by_v6;
    crowded.link("eth0", by_v4, "eth0");
    crowded.link("eth1", by_v6, "eth0");
    crowded.ip("address add 10.0.0.1/24 dev eth0\naddress add fd00::1/64 dev eth1 nodad");
    by_v4.ip("address add 10.0.0.2/24 dev eth0");
    by_v6.ip("address add fd00::2/64 dev eth0 nodad");
    std::string warnings;
    set_log_sink([&](LogLevel /*level*/, std::string_view line) { warnings += line; });
    Worker server = worker_on(crowded, {{"log_level", "warning"}});
    expect_both_forms_lead_to("10.0.0.1:", crowded, server, by_v4);
    expect_both_forms_lead_to("[fd00::1]:", crowded, server, by_v6);
    EXPECT_NE(warnings.find("a worker's address has no room for 13"), std::string::npos)
        << warnings;
    EXPECT_NE(warnings.find("short address has no room"), std::string::npos) << warnings;
    set_log_sink({});
  });
}

TEST_F(Reach, AFreshAddressFollowsTheHost) {
  for (const char* interfaces : {"all", "eth0"}) {
    isolated([&] {
      const TwoHosts hosts;
      Worker server = worker_on(hosts.first, {{"tcp_interfaces", interfaces}});
      expect_both_forms_lead_to("10.0.0.1:", hosts.first, server, hosts.second);
      hosts.first.ip("address del 10.0.0.1/24 dev eth0\naddress add 10.0.0.3/24 dev eth0");
      expect_both_forms_lead_to("10.0.0.3:", hosts.first, server, hosts.second);
    });
  }
}

}  // namespace
}  // namespace keel::test
