// An endpoint moves to another link and back, and stripes over all. The tests print the times that
// they see; `contrib/compare` measures the speed of rails.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "failure/linked_hosts.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

class Failover : public testing::Test {
 protected:
  void SetUp() override { KEEL_SKIP_WITHOUT(has_packet_filter(), "namespaces, ip, nft and tc"); }
};

// The client asks, and the server answers, until the client sends a message with another tag.
struct PingPong {
  static void serve(Role& me) {
    while (me.finish(me.worker.receive({.mask = 0}, {})).message.tag == 1) me.send(1, 0);
  }
  // Returns the longest round trip.
  static Duration ask_until(Role& me, const std::function<bool()>& is_done) {
    Duration longest{};
    while (!is_done()) {
      const TimePoint start = me.worker.now();
      me.send(1, 0);
      me.receive(1, 0);
      longest = std::max(longest, me.worker.now() - start);
      me.pass(start + 1ms);
    }
    return longest;
  }
};

bool is_on(Role& me, int link) {
  const std::vector<int> links = active_links(me);
  return !links.empty() && links.front() == link;
}

NamedCheck move_and_return(const std::string& name, void (LinkedHosts::*set)(int, bool) const,
                           bool by_listener) {
  return {name, [=] {
            const LinkedHosts hosts(2);
            hosts.run(by_listener, {{"peer_timeout", "60s"}}, [&](Role& me) {
              if (me.rank == 0) return PingPong::serve(me);
              EXPECT_EQ(me.info().lanes.size(), 1U);
              Child cutter([&] { (hosts.*set)(0, false); });
              const Duration pause = PingPong::ask_until(me, [&] { return is_on(me, 1); });
              report(name + ": the longest round trip", pause);
              EXPECT_LT(pause, 5s);
              cutter.join();
              (hosts.*set)(0, true);
              PingPong::ask_until(me, [&] { return is_on(me, 0) && me.info().lanes.size() == 1; });
              EXPECT_EQ(me.counter("failovers"), 1U);
              me.send(2, 0);
            });
          }};
}

// Each host has both of its interfaces on one subnet, and routes by source, as clouds set it up.
void move_within_one_subnet() {
  const LinkedHosts hosts(2);
  for (const auto& [host, number] : {std::pair{&hosts.server, 11}, {&hosts.client, 12}}) {
    host->ip(
        fmt::format("address flush dev eth1\naddress add 10.0.0.{0}/24 dev eth1\n"
                    "route add 10.0.0.0/24 dev eth1 table 1\nrule add from 10.0.0.{0} table 1",
                    number));
  }
  hosts.run(true, {}, [&](Role& me) {
    if (me.rank == 1) hosts.set_cable(0, false);
    me.barrier();
    me.exchange_messages();
    EXPECT_EQ(me.counter("failovers"), 1U);
    me.barrier();
  });
}

TEST_F(Failover, TrafficMovesToASecondLinkAndComesBack) {
  run_isolated_in_parallel({move_and_return("cable", &LinkedHosts::set_cable, false),
                            move_and_return("cable, by listener", &LinkedHosts::set_cable, true),
                            move_and_return("silent", &LinkedHosts::set_switch, false),
                            move_and_return("silent, by listener", &LinkedHosts::set_switch, true),
                            {"one subnet", move_within_one_subnet}});
}

void limit_rate(const LinkedHosts& hosts, int link, const std::string& rate) {
  const std::string command =
      fmt::format("tc qdisc add dev eth{} root tbf rate {} burst 64kb latency 20ms", link, rate);
  hosts.server.run(command);
  hosts.client.run(command);
}

// The server sends, although it is the client that opens the rails.
void send_large_messages(Role& me, int count) {
  for (int index = 0; index < count; ++index) {
    if (me.rank == 0) {
      me.send(1, 2 * mib);
    } else {
      me.receive(1, 2 * mib);
    }
  }
  me.barrier();
}

// By link.
std::vector<std::uint64_t> bytes_sent(Role& me, std::size_t link_count) {
  std::vector<std::uint64_t> bytes(link_count);
  for (const LaneInfo& lane : me.info().lanes) {
    bytes.at(lane.remote.at(std::strlen("10.0.")) - '0') += lane.bytes_sent;
  }
  return bytes;
}

void stripe_and_close_when_idle() {
  const LinkedHosts hosts(3);
  limit_rate(hosts, 0, "2mbit");  // the management network, on which the client connects
  limit_rate(hosts, 1, "100mbit");
  limit_rate(hosts, 2, "100mbit");
  hosts.server.ip("address add 10.0.1.9/24 dev eth1");
  hosts.run(true, {{"peer_timeout", "3s"}}, [](Role& me) {
    me.send(1, 8);
    me.receive(1, 8);
    EXPECT_EQ(me.info().lanes.size(), 1U) << "small messages open no rail";
    me.barrier();
    send_large_messages(me, 2);
    const std::vector<std::uint64_t> before = bytes_sent(me, 3);
    send_large_messages(me, 6);
    const std::vector<std::uint64_t> after = bytes_sent(me, 3);
    EXPECT_EQ(active_links(me), (std::vector{0, 1, 2})) << "two addresses on a link are one rail";
    if (me.rank == 0) {
      EXPECT_LT(after[0] - before[0], mib);
      EXPECT_GT(std::min(after[1] - before[1], after[2] - before[2]), 2 * mib);
    }
    me.barrier();
    poll_until(me, [&] { return me.info().lanes.size() == 1; });
    me.barrier();
  });
}

// The fast link has run dry whenever the sender looks.
void find_fast_rail_between_computations() {
  const LinkedHosts hosts(2);
  limit_rate(hosts, 0, "4mbit");
  hosts.run(true, {}, [](Role& me) {
    for (int index = 0; index < 6; ++index) {
      if (me.rank == 1) {
        me.receive(1, 2 * mib);
        continue;
      }
      const Request send = me.worker.send(me.peer, 1, me.payload(2 * mib, 1));
      while (me.worker.test(send).status == Status::pending) {
        std::this_thread::sleep_for(10ms);  // the computation is what is tested
        (void)me.worker.wait(100us);
      }
    }
    EXPECT_LT(bytes_sent(me, 2)[0], 5 * mib);
    me.barrier();
  });
}

NamedCheck limit_interfaces(std::size_t limited_rank) {
  return {"tcp_interfaces of rank " + std::to_string(limited_rank), [=] {
            const LinkedHosts hosts(3);
            const Script script = [](Role& me) {
              connect_pair(me);
              send_large_messages(me, 2);
              poll_until(me, [&] { return active_links(me).size() > 1; });
              send_large_messages(me, 2);
              EXPECT_EQ(active_links(me), (std::vector{0, 2}));
              me.barrier();
            };
            std::vector roles{hosts.server.role({}, script), hosts.client.role({}, script)};
            roles[limited_rank].settings = {{"tcp_interfaces", "eth0,eth2"}};
            run_roles(roles);
          }};
}

void lose_rails_amid_traffic() {
  const LinkedHosts hosts(3);
  for (int link = 0; link < 3; ++link) limit_rate(hosts, link, "200mbit");
  hosts.run(false, {}, [&](Role& me) {
    SteadyTraffic traffic(me);
    for (int link = 2; link >= 0 && me.rank == 1; --link) {
      poll_until(me, [&] { return active_links(me).size() == 3; });
      traffic.await_payloads(100);
      while_driving(me, [&] { hosts.set_switch(link, false); });
      traffic.await_payloads(100);
      while_driving(me, [&] { hosts.set_switch(link, true); });
    }
    traffic.expect_unharmed();
  });
}

TEST_F(Failover, LargePayloadsAreStripedOverEachLinkThatHelps) {
  run_isolated_in_parallel({{"striping", stripe_and_close_when_idle},
                            {"seldom polled", find_fast_rail_between_computations},
                            limit_interfaces(0),
                            limit_interfaces(1),
                            {"lost rails", lose_rails_amid_traffic}});
}

}  // namespace
}  // namespace keel::test
