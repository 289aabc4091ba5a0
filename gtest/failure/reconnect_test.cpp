// Resets, outages and restarts of a proxy are invisible while both processes live, and a death is
// still noticed. The limits on time are generous, since the machine may be busy.
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "failure/linked_hosts.hpp"
#include "support/resets.hpp"
#include "transports/tcp/raw_socket.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;
using detail::tcp::RawSocket;

class Reconnect : public testing::Test {
 protected:
  void SetUp() override { KEEL_SKIP_WITHOUT(has_packet_filter(), "namespaces, ip, nft and tc"); }
};

const Settings three_seconds{{"peer_timeout", "3s"}, {"transports", "tcp"}, {"log_level", "off"}};

// A reset may come at any point of the traffic, or of the recovery from the one before.
void reset_often(Role& me, SteadyTraffic& traffic, int count) {
  for (int done = 0; done < count;) {
    done += reset_tcp_connections() > 0 ? 1 : 0;
    if (done % 4 == 0) {
      for (int turn = 0; turn <= done % 16; ++turn) (void)me.worker.wait(100us);
    } else {
      traffic.await_payloads(1 + done % 7);
    }
  }
}

TEST_F(Reconnect, MixedTrafficGoesThroughAThousandResetsAndAHundredLinkFailures) {
  isolated([] {
    const LinkedHosts hosts(2);
    hosts.run(true, {}, [&](Role& me) {
      SteadyTraffic traffic(me);
      const unsigned link_failures = is_sanitized ? 20 : 100;
      reset_often(me, traffic, 5 * link_failures);
      me.barrier();
      for (unsigned failure = 0; failure < link_failures && me.rank == 1; ++failure) {
        poll_until(me, [&] { return !active_links(me).empty(); });
        const int link = active_links(me).front();
        const auto set = failure % 10 == 0 ? &LinkedHosts::set_switch : &LinkedHosts::set_cable;
        while_driving(me, [&] { (hosts.*set)(link, false); });
        await_link(me, 1 - link);
        traffic.await_payloads(10);
        while_driving(me, [&] { (hosts.*set)(link, true); });
      }
      traffic.expect_unharmed();
      EXPECT_GT(me.counter("reconnects"), 5 * link_failures / 2);
      EXPECT_GE(me.counter("failovers"), me.rank == 1 ? link_failures / 2 : 1U);
      EXPECT_GT(me.counter("replayed_bytes"), 0U);
    });
  });
}

NamedCheck eight_second_outage(bool is_silent, bool has_traffic) {
  const auto check = [=] {
    const LinkedHosts hosts(1);
    hosts.run(has_traffic, {}, [&](Role& me) {
      if (has_traffic) me.exchange_messages();
      const auto set = is_silent ? &LinkedHosts::set_switch : &LinkedHosts::set_cable;
      if (me.rank == 0) (hosts.*set)(0, false);
      me.barrier();
      const TimePoint end = me.worker.now() + 8s;
      const Incoming incoming = me.post_receive({.tag = 9, .source = me.peer}, large_bytes);
      if (has_traffic) me.watch(me.post_send(9, large_bytes));
      me.pass(end);
      if (me.rank == 0) (hosts.*set)(0, true);
      if (!has_traffic) me.pass(end + 2500ms), me.watch(me.post_send(9, large_bytes));
      me.expect(incoming, 9, large_bytes);
      me.exchange_messages();
      EXPECT_TRUE(me.disconnects.empty());
      me.barrier();
    });
  };
  return {std::string(is_silent ? "silent" : "cable") + (has_traffic ? ", busy" : ", idle"), check};
}

const std::string nat_rule =
    "type nat hook postrouting priority 100; ip protocol tcp snat to 10.0.0.2:20000-20099; }; "
    "chain in { type filter hook input priority 0; tcp flags syn / syn,ack drop;";
const std::string firewall_rule =
    "type filter hook input priority 0; tcp flags syn / syn,ack drop;";

// The other side must neither give the computing one up, nor lose what it sends meanwhile.
NamedCheck reset_while_computing(std::size_t computing_rank, bool by_listener,
                                 const std::string& clients_rule = {}) {
  const auto check = [=] {
    const LinkedHosts hosts(1);
    hosts.client.run("nft 'table ip rules { chain c { " + clients_rule + " }; }'");
    hosts.run(by_listener, three_seconds, [&](Role& me) {
      me.exchange_messages();
      me.barrier();
      me.idle_barrier();
      if (me.rank == computing_rank) {
        std::this_thread::sleep_for(5s);  // the computation is what is tested
        me.receive(1, large_bytes);
      } else {
        EXPECT_GE(reset_tcp_connections(), 1U);
        me.send(1, large_bytes);
      }
      me.exchange_messages();
      EXPECT_TRUE(me.disconnects.empty());
      me.barrier();
    });
  };
  return {"rank " + std::to_string(computing_rank) + " computes" + " " + clients_rule, check};
}

// Only the server sees the reset, and the client has nothing to send.
void reset_one_side() {
  const LinkedHosts hosts(1);
  hosts.client.run(
      "nft 'table ip loss { chain c { type filter hook input priority 0; tcp flags rst drop; }; "
      "}'");
  hosts.run(true, three_seconds, [](Role& me) {
    if (me.rank == 0) {
      EXPECT_EQ(reset_tcp_connections(), 1U);
      me.send(1, large_bytes);
    } else {
      me.receive(1, large_bytes);
    }
    me.exchange_messages();
    me.barrier();
  });
}

// Forwards each connection to `port`, until it is killed. With no `port`, it forwards nothing.
void run_proxy(std::uint16_t own_port, std::uint16_t port, const Mailbox& ready) {
  RawSocket front = RawSocket::listening(own_port);
  ready.post();
  std::list<Child> relays;
  while (true) {
    pollfd readable{front.get(), POLLIN, 0};
    if (poll(&readable, 1, -1) != 1) continue;
    const RawSocket near = front.accept();
    relays.emplace_back([&, kept = dup(near.get())] {
      front.close();  // it dies a moment after the proxy, whose port must be free at once
      while (port == 0) pause();
      const RawSocket far = RawSocket::connected_to(port);
      std::array<pollfd, 2> ends{{{kept, POLLIN, 0}, {far.get(), POLLIN, 0}}};
      for (const pollfd& end : ends) must(fcntl(end.fd, F_SETFL, 0) == 0, "fcntl");
      Bytes bytes(64 * kib);
      while (poll(ends.data(), ends.size(), -1) > 0) {
        const std::size_t from = ends[0].revents != 0 ? 0 : 1;
        const auto count = recv(ends.at(from).fd, bytes.data(), bytes.size(), 0);
        if (count <= 0 || send(ends.at(1 - from).fd, bytes.data(), count, MSG_NOSIGNAL) != count) {
          shutdown(kept, SHUT_RDWR);
          return;
        }
      }
    });
  }
}

// A client, and two servers that it can reach only through a proxy.
struct Proxied {
  Proxied() {
    const auto welcome = [this](const Applicant& applicant) {
      accepted.push_back(applicant.endpoint);
      return true;
    };
    EXPECT_TRUE(server.listen("127.0.0.1:4001", welcome).ok());
    EXPECT_TRUE(other_server.listen("127.0.0.1:4002", welcome).ok());
    start_proxy(4001);
    endpoint = client.connect("127.0.0.1:4000").value();
    EXPECT_EQ(deliver(), Status::ok);
  }

  void start_proxy(std::uint16_t target) {
    const Mailbox ready;
    proxy.emplace([&] { run_proxy(4000, target, ready); });
    ready.take();
  }
  void drive(Duration time) {
    for (const TimePoint end = client.now() + time; client.now() < end;) {
      for (Worker* worker : {&client, &server, &other_server}) (void)worker->wait(200us);
    }
  }
  void drive_until(const std::function<bool()>& condition) {
    for (const TimePoint limit = client.now() + wait_limit; !condition(); drive(1ms)) {
      if (client.now() > limit) throw std::runtime_error("the condition never came to hold");
    }
  }
  // Returns the send's cause.
  Status deliver() {
    const Request received = server.receive({.tag = 1}, buffer);
    const Request sent = client.send(endpoint, 1, payload);
    Completion outcome;
    const TimePoint limit = client.now() + wait_limit;
    while ((outcome = client.test(sent)).status == Status::pending && client.now() < limit)
      drive(1ms);
    EXPECT_TRUE(outcome.status != Status::ok ||
                (server.test(received).status == Status::ok && buffer == payload));
    return outcome.cause;
  }

  const Bytes payload = pattern(large_bytes, 1);
  Bytes buffer = blank(large_bytes);
  std::vector<Endpoint> accepted;
  Worker server = make_worker(three_seconds);
  Worker other_server = make_worker(three_seconds);
  Worker client = make_worker(three_seconds);
  Endpoint endpoint = Endpoint::none;
  std::optional<Child> proxy;
};

void restart_proxy() {
  Proxied all;
  all.proxy.reset();
  all.drive(1s);
  all.start_proxy(4001);
  EXPECT_EQ(all.deliver(), Status::ok);
  EXPECT_EQ(all.accepted.size(), 1U);
  EXPECT_EQ(all.client.info(all.endpoint)->lanes.at(0).remote, "127.0.0.1:4000") << "no bypass";
}

void return_to_own_server_behind_balancer() {
  Proxied all;
  all.start_proxy(4002);
  all.drive(1s);
  all.start_proxy(4001);
  EXPECT_EQ(all.deliver(), Status::ok);
  EXPECT_EQ(all.accepted.size(), 1U);
}

// The test relays one join by hand, and then plays the client's part of it again.
void replay_recorded_join() {
  Proxied all;
  all.proxy.reset();
  Bytes recording;
  const auto relay = [](const RawSocket& from, const RawSocket& to) {
    Bytes bytes(64 * kib);
    bytes.resize(std::max<ssize_t>(recv(from.get(), bytes.data(), bytes.size(), 0), 0));
    to.write(bytes);
    return bytes;
  };
  const RawSocket front = RawSocket::listening(4000);
  // The client may give a dial up, as when its worker takes over from its redialer thread.
  std::optional<RawSocket> near;
  std::optional<RawSocket> far;
  all.drive_until([&] {
    if (all.client.counter("reconnects").value() != 0) return true;
    if ((!near || near->is_hung_up()) && front.is_ready(POLLIN)) {
      near = front.accept();
      far = RawSocket::connected_to(4001);
      recording.clear();
    }
    if (!near || near->is_hung_up()) return false;
    detail::append(recording, relay(*near, *far));
    (void)relay(*far, *near);
    return false;
  });

  const std::string joined_lane = all.server.info(all.accepted.at(0))->lanes.at(0).remote;
  const RawSocket player = RawSocket::connected_to(4001);
  player.write(recording);
  all.drive_until([&] { return player.is_hung_up(); });
  const EndpointInfo info = all.server.info(all.accepted.at(0)).value();
  EXPECT_EQ(info.state, EndpointState::open);
  EXPECT_EQ(info.lanes.at(0).remote, joined_lane);
  EXPECT_EQ(all.server.counter("reconnects").value(), 1U);
}

NamedCheck lose_server_behind_proxy(const std::string& name, std::uint16_t target) {
  return {name, [=] {
            Proxied all;
            const TimePoint start = all.client.now();
            all.start_proxy(target);
            EXPECT_EQ(all.deliver(), Status::peer_failed);
            EXPECT_LT(all.client.now() - start, 5s);
            EXPECT_EQ(all.accepted.size(), 1U);
          }};
}

TEST_F(Reconnect, AnEndpointOutlivesItsConnectionWhileBothProcessesLive) {
  run_isolated_in_parallel({eight_second_outage(true, true),
                            eight_second_outage(true, false),
                            eight_second_outage(false, true),
                            eight_second_outage(false, false),
                            reset_while_computing(0, false),
                            reset_while_computing(0, true),
                            reset_while_computing(1, true),
                            reset_while_computing(0, true, nat_rule),
                            reset_while_computing(1, true, nat_rule),
                            reset_while_computing(1, true, firewall_rule),
                            {"one side", reset_one_side},
                            {"proxy restarts", restart_proxy},
                            {"recorded join", replay_recorded_join},
                            {"balancer", return_to_own_server_behind_balancer},
                            lose_server_behind_proxy("another server", 4002),
                            lose_server_behind_proxy("the proxy carries nothing", 0)});
}

// Small segments pass, so each dial connects.
void lose_data_on_a_direct_path() {
  const LinkedHosts hosts(1);
  hosts.run(true, {{"peer_timeout", "4s"}, {"log_level", "off"}}, [&](Role& me) {
    (me.rank == 0 ? hosts.server : hosts.client)
        .run(
            "nft 'table ip loss { chain c { type filter hook input priority 0; meta l4proto tcp "
            "meta length gt 100 drop; }; }'");
    me.barrier();
    const TimePoint start = me.worker.now();
    me.send(1, kib);
    EXPECT_EQ(me.disconnect().error.status, Status::peer_failed);
    EXPECT_LT(me.worker.now() - start, 6s);
    me.barrier();
  });
}

// The server's listener and its join port close, and a program that never answers takes the first.
void lose_server_to_silent_successor() {
  const Mailbox ready;
  std::optional<Child> server(std::in_place, [&] {
    Worker worker = make_worker(three_seconds);
    must(worker.listen("127.0.0.1:4000").ok(), "listen");
    ready.post();
    while (true) (void)worker.wait(1s);
  });
  ready.take();
  Worker client = make_worker(three_seconds);
  const Endpoint endpoint = client.connect("127.0.0.1:4000").value();
  ASSERT_EQ(client.wait(client.connected(endpoint), wait_limit).status, Status::ok);
  EXPECT_EQ(reset_tcp_connections(), 1U);
  server.reset();
  const RawSocket successor = RawSocket::listening(4000);
  EXPECT_EQ(client.wait(client.receive({.source = endpoint}, {}), wait_limit).status,
            Status::peer_failed);
}

// Each side has room for fewer than two descriptors for each endpoint.
NamedCheck lose_link_under_many_endpoints(int link_count) {
  const auto check = [=] {
    const LinkedHosts hosts(link_count);
    hosts.run(true, {}, [&](Role& me) {
      constexpr std::size_t count = 150;
      const rlimit limit{256, 256};
      must(setrlimit(RLIMIT_NOFILE, &limit) == 0, "setrlimit");
      std::vector<Endpoint> endpoints;
      while (me.rank == 1 && endpoints.size() < count) {
        endpoints.push_back(me.worker.connect("10.0.0.1:4000").value());
        ASSERT_EQ(me.status(me.worker.connected(endpoints.back())), Status::ok);
      }
      if (me.rank == 1) {
        hosts.set_switch(0, false);
        for (const Endpoint endpoint : endpoints) (void)me.worker.send(endpoint, 1, {});
      }
      const Mailbox healed;
      if (me.rank == 0) {
        for (std::size_t index = 0; index < count; ++index) {
          ASSERT_EQ(me.status(me.worker.receive({.tag = 1}, {})), Status::ok);
        }
      } else if (link_count == 1) {
        Child healer([&] {
          std::this_thread::sleep_for(3s);  // the outage is what is tested
          hosts.set_switch(0, true);
          healed.post();
        });
        healed.take(&me.worker);
        healer.join();
      }
      me.barrier();
      EXPECT_TRUE(me.disconnects.empty());
      me.barrier();
    });
  };
  return {"many endpoints on " + std::to_string(link_count), check};
}

TEST_F(Reconnect, DialsNeitherUseUpTheDescriptorsNorKeepADeadPeerAlive) {
  run_isolated_in_parallel({lose_link_under_many_endpoints(1),
                            lose_link_under_many_endpoints(2),
                            {"no data", lose_data_on_a_direct_path},
                            {"silent successor", lose_server_to_silent_successor}});
}

// A process that dies with unread input resets its connections, just as the network might.
NamedCheck die_with_unread_input(std::size_t dying_rank, bool by_listener) {
  const auto check = [=] {
    const LinkedHosts hosts(2);
    hosts.run(by_listener, {{"peer_timeout", "60s"}}, [&](Role& me) {
      me.idle_barrier();
      if (me.rank != dying_rank) me.send(1, 8);
      me.idle_barrier();
      if (me.rank == dying_rank) return me.die();
      me.idle_until_peer_dies();
      const TimePoint start = me.worker.now();
      EXPECT_TRUE(is_error(me.disconnect().error, Status::peer_failed, "its worker is gone"));
      report("rank " + std::to_string(me.rank) + " noticed after", me.worker.now() - start);
    });
  };
  return {"rank " + std::to_string(dying_rank) + (by_listener ? ", by listener" : ""), check};
}

TEST_F(Reconnect, ADeathThatLooksLikeAResetIsNoticedWithNoTimeout) {
  run_isolated_in_parallel({die_with_unread_input(0, false), die_with_unread_input(1, false),
                            die_with_unread_input(0, true), die_with_unread_input(1, true)});
}

TEST_F(Reconnect, WithTheSettingOffOnOneSideAResetEndsTheEndpoint) {
  isolated([] {
    const LinkedHosts hosts(1);
    const Script script = [](Role& me) {
      connect_pair(me);
      EXPECT_TRUE(me.rank == 0 || reset_tcp_connections() == 1);
      EXPECT_EQ(me.disconnect().error.status, Status::peer_failed);
      EXPECT_EQ(me.counter("reconnects") + me.counter("replay_bytes"), 0U);
    };
    run_roles({hosts.server.role({{"reconnect", "off"}}, script), hosts.client.role({}, script)});
  });
}

}  // namespace
}  // namespace keel::test
