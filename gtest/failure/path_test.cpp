// Each pattern of packet loss is detected within `peer_timeout`, and no live peer is declared dead.
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <csignal>
#include <thread>

#include "failure/pauses.hpp"
#include "failure/two_hosts.hpp"
#include "transports/tcp/raw_socket.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;
using HostsCheck = std::function<void(const TwoHosts&)>;

class Path : public testing::Test {
 protected:
  void SetUp() override { KEEL_SKIP_WITHOUT(has_packet_filter(), "namespaces, ip, nft and tc"); }
};

void drop_at(const Host& host, const std::string& match, const std::string& hook = "input") {
  host.run("nft 'table inet loss { chain c { type filter hook " + hook + " priority 0; " + match +
           " drop; }; }'");
}

// The limit is generous, because the machine may be busy. The unit tests check the exact times.
void expect_failure_in_time(Role& me, const std::string& pattern_name) {
  const TimePoint start = me.worker.now();
  EXPECT_EQ(me.disconnect().error.status, Status::peer_failed);
  report(pattern_name + ", host " + std::to_string(me.rank), me.worker.now() - start);
  EXPECT_LT(me.worker.now() - start, short_peer_timeout + 2s);
}

// The first host sends after the loss has begun. Both must notice, and both sleep meanwhile.
std::pair<std::string, HostsCheck> loss(const std::string& name, const HostsCheck& begin,
                                        std::size_t size_bytes) {
  return {name, [=](const TwoHosts& hosts) {
            hosts.run_both(with_short_timeout, [&](Role& me) {
              if (me.rank == 0) begin(hosts);
              me.idle_barrier();
              if (me.rank == 0 && size_bytes != 0) {
                me.watch(me.post_send(1, size_bytes));
                me.watch(me.post_send(2, 8));
              }
              expect_failure_in_time(me, name);
            });
          }};
}

// The first host has the data, but its acknowledgements are lost, and the sender computes.
void lose_acknowledgements(const TwoHosts& hosts) {
  hosts.run_both(with_short_timeout, [&](Role& me) {
    if (me.rank == 1) {
      drop_at(hosts.second, "");
      me.send(1, 8);
    }
    me.idle_barrier();
    if (me.rank == 0) expect_failure_in_time(me, "acknowledgements lost");
    me.idle_barrier();
  });
}

void lose_loopback(const TwoHosts& hosts) {
  const Script script = [&](Role& me) {
    connect_pair(me);
    if (me.rank == 0) drop_at(hosts.first, "");
    me.idle_barrier();
    if (me.rank == 0) me.send(1, 8);
    // An event loop sleeps on the descriptor.
    const TimePoint start = me.worker.now();
    while (me.disconnects.empty()) {
      pollfd readable{me.worker.descriptor(), POLLIN, 0};
      ASSERT_TRUE(!me.worker.arm() || poll(&readable, 1, 5000) == 1);
      me.worker.progress();
    }
    EXPECT_LT(me.worker.now() - start, short_peer_timeout + 2s);
  };
  const Settings settings{{"peer_timeout", "3s"}, {"transports", "tcp"}};
  run_roles({hosts.first.role(settings, script), hosts.first.role(settings, script)});
}

// Makes zero-window probes back off as on a kernel that lacks TCP_RTO_MAX_MS. The lane's socket is
// not exposed, so this sets the option on every descriptor.
void let_probes_back_off() {
  constexpr int tcp_rto_max_ms = 44;
  const int two_minutes = 120'000;
  for (int descriptor = 0; descriptor < 256; ++descriptor) {
    setsockopt(descriptor, IPPROTO_TCP, tcp_rto_max_ms, &two_minutes, sizeof two_minutes);
  }
}

// The link is cut after seven seconds of a zero window. An old kernel then sends its next probe
// only six seconds later.
std::pair<std::string, HostsCheck> cut_in_zero_window(const std::string& name, bool is_old_kernel) {
  return {name, [=](const TwoHosts& hosts) {
            hosts.run_both(with_short_timeout, [&](Role& me) {
              if (is_old_kernel) let_probes_back_off();
              const Incoming transfer = start_huge_transfer(me, 1);
              if (me.rank == 0) {
                EXPECT_EQ(me.worker.wait(transfer.request, 7s).status, Status::pending);
                hosts.cut();
                expect_failure_in_time(me, name);
              }
              me.idle_barrier();
              EXPECT_NE(me.status(transfer.request), Status::ok);
            });
          }};
}

// The peer exits and its host goes down. Its FIN and RST are lost, so this side never reads an end
// of file.
void exit_and_go_down(const TwoHosts& hosts) {
  const Mailbox address;
  Child peer([&] {
    hosts.second.enter();
    Worker worker = make_worker({{"tcp_interfaces", "all"}, {"transports", "tcp"}});
    address.post(worker.address().value());
    ASSERT_EQ(worker.wait(worker.receive({.tag = 1}, {}), wait_limit).status, Status::ok);
    address.take(&worker);
  });
  hosts.first.enter();
  Worker worker = make_worker({{"peer_timeout", "3s"}, {"log_level", "off"}});
  const Endpoint endpoint = worker.connect(address.take()).value();
  ASSERT_EQ(worker.wait(worker.send(endpoint, 1, {}, {.synchronous = true}), wait_limit).status,
            Status::ok);
  drop_at(hosts.first, "tcp flags & (fin | rst) != 0");
  peer.kill();
  hosts.cut();
  const Request sent = worker.send(endpoint, 2, {}, {.synchronous = true});
  EXPECT_EQ(worker.wait(sent, short_peer_timeout + 2s).cause, Status::peer_failed);
}

// The server is never driven, so the client stays in the handshake.
std::pair<std::string, HostsCheck> loss_in_handshake(const std::string& name,
                                                     const HostsCheck& before_dial,
                                                     const HostsCheck& after_dial) {
  return {name, [=](const TwoHosts& hosts) {
            hosts.second.enter();
            Worker server = make_worker({{"transports", "tcp"}});
            ASSERT_TRUE(server.listen(":4000").ok());
            hosts.first.enter();
            Worker client = make_worker({{"peer_timeout", "4s"}, {"log_level", "off"}});
            if (before_dial) before_dial(hosts);
            const Request connected = client.connected(client.connect("10.0.0.2:4000").value());
            ASSERT_EQ(client.wait(connected, 100ms).status, Status::pending);
            if (after_dial) after_dial(hosts);
            EXPECT_EQ(client.wait(connected, 6s).status, Status::unreachable);
          }};
}

// The host's own queue drops every packet. The kernel does not count such a keepalive probe as
// unanswered.
void drop_in_own_queues(const TwoHosts& hosts) {
  hosts.run_both({{"peer_timeout", "8s"}}, [&](Role& me) {
    (me.rank == 0 ? hosts.first : hosts.second).run("tc qdisc add dev eth0 root pfifo limit 0");
    const TimePoint start = me.worker.now();
    EXPECT_EQ(me.disconnect().error.status, Status::peer_failed);
    EXPECT_LT(me.worker.now() - start, 10s);
  });
}

TEST_F(Path, EveryPatternOfLossIsNoticedInTime) {
  const HostsCheck to_second = [](const TwoHosts& hosts) { drop_at(hosts.second, ""); };
  const HostsCheck to_first = [](const TwoHosts& hosts) { drop_at(hosts.first, ""); };
  const auto large = [](const char* hook, Host TwoHosts::*host) -> HostsCheck {
    return [=](const TwoHosts& hosts) { drop_at(hosts.*host, "meta length > 600", hook); };
  };
  const HostsCheck only_syns = [](const TwoHosts& hosts) {
    drop_at(hosts.second, "tcp flags != syn");
  };
  run_in_parallel({loss("data lost", to_second, 8),
                   loss("answers lost", to_first, 32 * kib),
                   loss("one way lost while idle", to_second, 0),
                   loss("large packets lost", large("input", &TwoHosts::second), 32 * kib),
                   loss("large packets refused here", large("output", &TwoHosts::first), 32 * kib),
                   {"acknowledgements lost", lose_acknowledgements},
                   loss_in_handshake("only SYNs pass", only_syns, {}),
                   loss_in_handshake("only SYNs pass, then nothing", only_syns, to_second),
                   loss_in_handshake("busy server cut off", {}, to_second),
                   {"own queues drop all", drop_in_own_queues},
                   {"loopback", lose_loopback},
                   {"exit and then down", exit_and_go_down},
                   cut_in_zero_window("zero window", false),
                   cut_in_zero_window("zero window, rare probes", true)});
}

void send_over_slow_link(const TwoHosts& hosts) {
  hosts.first.run("tc qdisc add dev eth0 root tbf rate 400kbit burst 4kb latency 1s");
  hosts.run_both(with_short_timeout, [](Role& me) {
    constexpr std::size_t size = 300 * kib;
    if (me.rank == 0) {
      me.send(1, size);
    } else {
      me.receive(1, size);
    }
    me.barrier();
    EXPECT_TRUE(me.disconnects.empty());
    me.barrier();
  });
}

void break_briefly(const TwoHosts& hosts) {
  hosts.run_both({{"peer_timeout", "4s"}}, [&](Role& me) {
    if (me.rank == 0) {
      // The nftables entry expires in the kernel, so the outage ends in time on a busy machine too.
      hosts.second.run(
          "nft 'table ip loss { set s { type ipv4_addr; flags timeout; elements = { 10.0.0.1 "
          "timeout 1s }; }; chain c { type filter hook input priority 0; ip saddr @s drop; }; }'");
    }
    me.barrier();
    me.pass(me.worker.now() + 5s);
    me.exchange_messages();
    EXPECT_TRUE(me.disconnects.empty());
    me.barrier();
  });
}

// Forwards one connection, and ends it after `idle` with no byte in either direction.
void relay(const detail::tcp::RawSocket& listener, std::uint16_t port,
           std::chrono::milliseconds idle) {
  const std::array sides{listener.accept(), detail::tcp::RawSocket::connected_to(port)};
  std::array<pollfd, 2> ready{{{sides[0].get(), POLLIN, 0}, {sides[1].get(), POLLIN, 0}}};
  std::array<std::byte, 4096> bytes{};
  while (poll(ready.data(), ready.size(), static_cast<int>(idle.count())) > 0) {
    const std::size_t from = ready[0].revents != 0 ? 0 : 1;
    const auto count = recv(ready.at(from).fd, bytes.data(), bytes.size(), 0);
    if (count <= 0) return;
    sides.at(1 - from).write(std::span(bytes).first(count));
  }
}

HostsCheck idle_behind_proxy(bool drives_client) {
  return [=](const TwoHosts& /*hosts*/) {
    const Settings settings{{"transports", "tcp"}, {"peer_timeout", "5s"}};
    Worker server = make_worker(settings);
    Worker client = make_worker(settings);
    const std::uint16_t port = server.port(server.listen("127.0.0.1:0").value()).value();
    const auto front = detail::tcp::RawSocket::listening();
    const Child proxy([&, kept = dup(front.get())] {
      must(dup2(kept, front.get()) >= 0, "dup2");  // Keel's fork handler has closed it
      relay(front, port, 4s);
    });
    const Endpoint endpoint = client.connect("127.0.0.1:" + std::to_string(front.port())).value();
    const auto deliver = [&] {
      const Request received = server.receive({.tag = 1}, {});
      const Request sent = client.send(endpoint, 1, {}, {.synchronous = true});
      Status status = Status::pending;
      while ((status = client.wait(sent, 1ms).status) == Status::pending) server.progress();
      EXPECT_EQ(status, Status::ok);
      EXPECT_EQ(server.test(received).status, Status::ok);
    };
    deliver();
    Worker& driven = drives_client ? client : server;
    while (driven.wait(100ms) == Status::ok) continue;
    EXPECT_EQ(driven.wait(6s), Status::timed_out) << "a heartbeat is no event";
    deliver();
  };
}

enum class Variant { none, host_dies, syn_retries_end };
// Far more clients come than the accept queue holds, while the server's process is stopped.
HostsCheck overflow_accept_queue(Variant variant) {
  return [=](const TwoHosts& hosts) {
    const Mailbox ready;
    Child server([&] {
      hosts.second.enter();
      write_file("/proc/sys/net/core/somaxconn", "2");
      Worker worker = make_worker({{"transports", "tcp"}});
      ASSERT_TRUE(worker.listen(":4000").ok());
      ready.post(detail::bytes_of(getpid()));
      must(raise(SIGSTOP) == 0, "raise");
      while (true) (void)worker.wait();
    });
    pid_t process = 0;
    ASSERT_TRUE(detail::Reader(ready.take()).read(process));
    hosts.first.enter();
    if (variant == Variant::syn_retries_end) {
      hosts.first.run(
          "cd /proc/sys/net/ipv4 && echo 1 > tcp_syn_retries && "
          "{ [ ! -e tcp_syn_linear_timeouts ] || echo 0 > tcp_syn_linear_timeouts; }");
    }
    const char* const peer_timeout = variant == Variant::syn_retries_end ? "60s" : "3s";
    Worker client = make_worker({{"peer_timeout", peer_timeout}, {"log_level", "off"}});
    std::vector<Request> requests(8);
    for (Request& each : requests) each = client.connected(client.connect("10.0.0.2:4000").value());
    EXPECT_EQ(client.wait(requests.back(), 4500ms).status, Status::pending);
    if (variant == Variant::host_dies) {
      hosts.cut();
      EXPECT_EQ(client.wait(requests.back(), short_peer_timeout + 3s).status, Status::unreachable);
      return;
    }
    must(kill(process, SIGCONT) == 0, "kill");
    for (const Request each : requests) EXPECT_EQ(client.wait(each, wait_limit).status, Status::ok);
  };
}

// The first connection gets through the SYN, and then loses all its packets. A client sees the same
// if the accept queue fills between its SYN and its ACK.
void lose_first_connection(const TwoHosts& hosts) {
  const Script server = [&](Role& me) {
    hosts.first.run(
        "nft 'table ip loss { set first { type inet_service; size 1; flags dynamic; }; chain c { "
        "type filter hook input priority 0; tcp flags syn add @first { tcp sport }; "
        "tcp flags != syn tcp sport @first counter drop; }; }'");
    me.barrier();
    me.receive(1, 8);
    hosts.first.run("nft list ruleset | grep -q 'packets [1-9]'");
  };
  const Script client = [](Role& me) {
    me.barrier();
    me.peer = me.worker.connect(me.addresses[0]).value();
    me.send(1, 8);
  };
  run_roles({hosts.first.role(with_short_timeout, server),
             hosts.second.role(with_short_timeout, client)});
}

// The first SYN is dropped, so TCP connects a second after `connect`. By then the client is
// computing, and does not drive its worker.
void connect_and_compute(const TwoHosts& hosts) {
  const Script server = [&](Role& me) {
    drop_at(hosts.first, "tcp flags syn numgen inc mod 1000 == 0");
    me.barrier();
    me.receive(1, 8);
    EXPECT_EQ(me.counter("strangers_dropped"), 0U);
  };
  const Script client = [](Role& me) {
    me.barrier();
    me.peer = me.worker.connect(me.addresses[0]).value();
    me.worker.progress();
    std::this_thread::sleep_for(4s);  // the computation is what is tested
    me.send(1, 8);
  };
  run_roles({hosts.first.role({{"handshake_timeout", "1500ms"}}, server),
             hosts.second.role(with_short_timeout, client)});
}

TEST_F(Path, ALivePeerIsNeverDeclaredDead) {
  run_in_parallel(
      {{"slow link", send_over_slow_link},
       {"brief outage", break_briefly},
       {"proxy, client driven", idle_behind_proxy(true)},
       {"proxy, server driven", idle_behind_proxy(false)},
       {"full accept queue", overflow_accept_queue(Variant::none)},
       {"full accept queue, then a dead host", overflow_accept_queue(Variant::host_dies)},
       {"full accept queue, few SYN retries", overflow_accept_queue(Variant::syn_retries_end)},
       {"first connection never accepted", lose_first_connection},
       {"client computes while it connects", connect_and_compute}});
}

}  // namespace
}  // namespace keel::test
