// Workers on two hosts, which are network namespaces joined by a switch that can drop all packets.
#include <cstdlib>

#include "failure/pauses.hpp"
#include "failure/traffic.hpp"
#include "failure/two_hosts.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

class Network : public testing::Test {
 protected:
  void SetUp() override { KEEL_SKIP_WITHOUT(has_namespaces(), "namespaces and the ip command"); }

  static void between_hosts(const std::function<void(Role&, const TwoHosts&)>& script) {
    isolated([&] {
      const TwoHosts hosts;
      hosts.run_both(with_short_timeout, [&](Role& me) { script(me, hosts); });
    });
  }
};

void expect_silence_noticed(Role& me) {
  const TimePoint cut = me.worker.now();
  EXPECT_TRUE(is_error(me.disconnect().error, Status::peer_failed, "peer_timeout"));
  report("host " + std::to_string(me.rank) + " noticed after", me.worker.now() - cut);
  EXPECT_LT(me.worker.now() - cut, short_peer_timeout + 2s);
  EXPECT_EQ(me.disconnects.size(), 1U);
}

TEST_F(Network, APartitionOfIdleHostsIsNoticedOnBothSides) {
  between_hosts([](Role& me, const TwoHosts& hosts) {
    const Incoming waiting = me.post_receive({.source = me.peer}, 8);
    if (me.rank == 0) hosts.cut();
    me.barrier();
    expect_silence_noticed(me);
    EXPECT_EQ(me.status(waiting.request), Status::peer_failed);
  });
}

TEST_F(Network, APartitionAmidTrafficIsNoticedOnBothSides) {
  between_hosts([](Role& me, const TwoHosts& hosts) {
    Traffic traffic(me.worker);
    int payloads = 0;
    traffic.on_payload = [&](Endpoint /*source*/) { ++payloads; };
    me.barrier();  // until then, the peer may be driving its worker with no handlers
    traffic.start(me.peer);
    me.until([&] { return payloads >= 100; });
    me.barrier();
    if (me.rank == 0) {
      const Mailbox done;
      Child cutter([&] { hosts.cut(), done.post(); });
      done.take(&me.worker);
      cutter.join();
    }
    me.barrier();
    expect_silence_noticed(me);
    me.until([&] { return traffic.endpoint_count() == 0; });
  });
}

TEST_F(Network, APartitionWithFullBuffersIsNoticedOnBothSides) {
  between_hosts([](Role& me, const TwoHosts& hosts) {
    const Incoming transfer = start_huge_transfer(me, 1);
    if (me.rank == 0) {
      EXPECT_EQ(me.worker.wait(transfer.request, 300ms).status, Status::pending);
      hosts.cut();
    }
    me.idle_barrier();
    expect_silence_noticed(me);
    EXPECT_EQ(me.status(transfer.request),
              me.rank == 0 ? Status::outcome_unknown : Status::peer_failed);
  });
}

// The socket buffers are smaller than a chunk, so they fill in mid-chunk, as on a slow network.
TEST_F(Network, ASmallMessageDoesNotWaitForTheEndOfAStream) {
  between_hosts([](Role& me, const TwoHosts& /*hosts*/) {
    constexpr std::size_t size = 32 * mib;
    write_file("/proc/sys/net/ipv4/tcp_wmem", "4096 16384 131072");
    write_file("/proc/sys/net/ipv4/tcp_rmem", "4096 131072 131072");
    if (me.rank == 0) {
      const Request large = me.post_send(1, size);
      me.receive(2, 0);
      me.send(3, 8);
      EXPECT_EQ(me.status(large), Status::ok);
      return;
    }
    const Incoming large = me.post_receive({.tag = 1}, size);
    me.until([&] { return me.counter("bytes_streamed_in") > 0; });
    me.send(2, 0);
    me.receive(3, 8);
    EXPECT_LT(me.counter("bytes_streamed_in"), size / 2);
    me.expect(large, 1, size);
  });
}

// PAUSE_SECONDS=150 makes it a long pause under the default settings.
TEST_F(Network, AHostThatComputesWithFullBuffersIsNeverDeclaredDead) {
  const char* seconds = secure_getenv("PAUSE_SECONDS");
  const Duration time = seconds == nullptr ? 2 * short_peer_timeout : std::stoi(seconds) * 1s;
  isolated([&] {
    TwoHosts().run_both(seconds == nullptr ? with_short_timeout : Settings(),
                        [&](Role& me) { compute_with_full_buffers(me, time); });
  });
}

// Adds interfaces that lead nowhere. The address on the first host's interface `dead` looks like a
// neighbour's to the second host, but nothing answers there.
void add_misleading_interfaces(const TwoHosts& hosts) {
  int number = 0;
  for (const Host* host : {&hosts.first, &hosts.second}) {
    const std::string own = std::to_string(++number);
    host->ip("link add docker0 up type bridge\naddress add 172.17.0.1/16 dev docker0");
    host->link("tunnel", hosts.middle, "tunnel" + own);
    host->ip("address add 192.0.2." + own + "/32 dev tunnel");
    host->link("dead", hosts.middle, "dead" + own);
    host->ip("address add 10.1.0." + own + "/24 dev dead\nroute add default dev dead");
    // Interfaces are offered in the order of their numbers, so the one that works goes last.
    host->ip("link delete eth0");
    host->link("eth1", hosts.middle, "port" + own + "b");
    host->ip("address add 10.0.0." + own + "/24 dev eth1");
    hosts.middle.ip("link set port" + own + "b master switch");
  }
}

TEST_F(Network, HostsWithMisleadingInterfacesConnectWithNoSettingAndNoLongWait) {
  isolated([] {
    const TwoHosts hosts;
    add_misleading_interfaces(hosts);
    // Both workers get the same port. So an address that both hosts have, like docker0's, leads
    // each worker back to itself.
    const auto role = [](const Host& host, const Script& script) {
      RoleSpec narrow = host.role({}, script);
      narrow.enter = [&host](const std::function<void()>& body) {
        host.enter();
        write_file("/proc/sys/net/ipv4/ip_local_port_range", "40000 40000");
        body();
      };
      return narrow;
    };
    const Script script = [](Role& me) {
      write_file("/proc/sys/net/ipv4/ip_local_port_range", "41000 42000");
      const TimePoint start = me.worker.now();
      connect_pair(me);
      report("connected after", me.worker.now() - start);
      EXPECT_LT(me.worker.now() - start, 2500ms) << "a dead route fails after 3 s at best";
      EXPECT_TRUE(me.info().remote.starts_with(me.rank == 0 ? "10.0.0.2:" : "10.0.0.1:"))
          << me.info().remote;
      me.exchange_messages();
      EXPECT_EQ(me.counter("strangers_dropped"), 0U);
    };
    run_roles({role(hosts.first, script), role(hosts.second, script)});
  });
}

TEST_F(Network, RunningOutOfPortsNamesTheRange) {
  isolated([] {
    write_file("/proc/sys/net/ipv4/ip_local_port_range", "40000 40001");
    Worker worker = make_worker({{"transports", "tcp"}, {"log_level", "off"}});
    const Listener listener = worker.listen("127.0.0.1:0").value();
    ASSERT_TRUE(worker.listen("127.0.0.1:0").ok());
    EXPECT_TRUE(is_error(worker.listen("127.0.0.1:0").error(), Status::limit_reached,
                         "ip_local_port_range"));
    EXPECT_TRUE(is_error(worker.address().error(), Status::limit_reached, "ip_local_port_range"));
    const std::string host_port = "127.0.0.1:" + std::to_string(worker.port(listener).value());
    const Endpoint endpoint = worker.connect(host_port).value();
    EXPECT_EQ(worker.wait(worker.connected(endpoint), wait_limit).status, Status::limit_reached);
    EXPECT_TRUE(
        is_error(worker.info(endpoint)->error, Status::limit_reached, "ip_local_port_range"));
  });
}

}  // namespace
}  // namespace keel::test
