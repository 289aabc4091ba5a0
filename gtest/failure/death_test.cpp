// A peer's process dies: how the survivor learns of it, and what it keeps.
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "failure/kill_storm.hpp"
#include "failure/process.hpp"
#include "failure/traffic.hpp"
#include "support/event_loop.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

KEEL_SCENARIOS(Death, every_process_setup());

TEST_P(Death, AThousandKillsLeaveTheSurvivorAndItsOtherPeerUnharmed) {
  // With --gtest_random_seed=N --gtest_shuffle, the kills come at other moments.
  const std::uint64_t seed = GTEST_FLAG_GET(random_seed);
  run_kill_storm(GetParam(), is_sanitized ? 150 : 1000, seed << 32U);
}

enum class Orphan { none, forked_child, bare_clone };
enum class DriveMode { busy, idle, asleep, event_loop, rarely };

// Forks a child that outlives this process, and exits when it gets a message on `to_orphan`.
void spawn_orphan(Orphan orphan, const Mailbox& to_orphan) {
  if (orphan == Orphan::none) return;
  // The bare system call runs no fork handlers, so its child keeps every descriptor.
  const long child = orphan == Orphan::forked_child ? fork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0);
  must(child >= 0, "fork");
  if (child > 0) return;
  to_orphan.take();
  _exit(EXIT_SUCCESS);
}

void drive_until_disconnect(Role& me, DriveMode mode) {
  const auto has_disconnect = [&] { return !me.disconnects.empty(); };
  if (mode == DriveMode::asleep) return me.until(has_disconnect);
  if (mode == DriveMode::event_loop) {
    ASSERT_TRUE(loop_until(me.worker, has_disconnect));
  }
  for (const TimePoint limit = me.worker.now() + wait_limit; !has_disconnect();) {
    ASSERT_LT(me.worker.now(), limit);
    if (mode == DriveMode::rarely) std::this_thread::sleep_for(40ms);
    me.worker.progress();
  }
}

void detect_death(Role& me, const Settings& settings, DriveMode mode, Orphan orphan) {
  const Mailbox to_victim;
  const Mailbox to_orphan;
  Child victim([&] {
    Worker worker = make_worker(settings);
    const Endpoint survivor = worker.connect(me.addresses[0]).value();
    ASSERT_EQ(worker.wait(worker.send(survivor, 1, {}), wait_limit).status, Status::ok);
    to_victim.take(&worker);
    spawn_orphan(orphan, to_orphan);
    const TimePoint death = worker.now() + 50ms;
    const SendOptions when{.immediate = death.time_since_epoch().count()};
    ASSERT_EQ(worker.wait(worker.send(survivor, 2, {}, when), wait_limit).status, Status::ok);
    worker.progress();
    signal_self(SIGKILL, death - worker.now());
    while (true) pause();
  });
  Child bystander([&] {
    Worker worker = make_worker(settings);
    Traffic traffic(worker);
    if (mode == DriveMode::busy) traffic.start(worker.connect(me.addresses[0]).value());
    while (true) worker.wait();
  });
  Traffic traffic(me.worker);
  me.peer = me.receive(1, 0).source;
  me.until([&] { return mode != DriveMode::busy || traffic.endpoint_count() == 1; });
  const Watched& waiting = me.watch(me.post_receive({.tag = 3, .source = me.peer}, 8).request);
  const Incoming last_message = me.post_receive({.tag = 2}, 0);
  to_victim.post();

  drive_until_disconnect(me, mode);
  const TimePoint noticed = me.worker.now();
  to_orphan.post();
  const TimePoint death{Duration(me.expect(last_message, 2, 0).immediate.value())};
  const std::array names{"busy", "idle", "asleep", "in an event loop", "progress every 40 ms"};
  report(names.at(static_cast<std::size_t>(mode)), noticed - death);
  // Keel promises 100 ms, but this limit must also hold on a machine that has no free core.
  EXPECT_LT(noticed - death, 2s);
  EXPECT_EQ(me.disconnect().endpoint, me.peer);
  EXPECT_TRUE(is_error(me.disconnect().error, Status::peer_failed));
  EXPECT_EQ(waiting.completion.status, Status::peer_failed);
  victim.await_kill();
}

class DeathDetection : public Scenario {
 protected:
  void in_every_drive_mode(Orphan orphan) const {
    for (const DriveMode mode : {DriveMode::busy, DriveMode::idle, DriveMode::asleep,
                                 DriveMode::event_loop, DriveMode::rarely}) {
      run_unconnected({[&](Role& me) { detect_death(me, GetParam().settings, mode, orphan); }});
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, DeathDetection, testing::ValuesIn(every_process_setup()),
                         testing::PrintToStringParamName());

TEST_P(DeathDetection, ADeathIsNoticedHoweverTheWorkerIsDriven) {
  in_every_drive_mode(Orphan::none);
}

TEST_P(DeathDetection, AForkedChildDoesNotHideItsParentsDeath) {
  in_every_drive_mode(Orphan::forked_child);
  if (transport() == "shm") in_every_drive_mode(Orphan::bare_clone);
}

TEST_P(Death, MessagesThatArrivedWholeStayReceivable) {
  constexpr Tag whole_count = 6;  // few enough for TCP to send them all at once
  constexpr Tag rendezvous_tag = 99;
  run_unconnected({[](Role& me) {
    const Mailbox to_victim;
    Child victim([&] {
      Worker worker = make_worker(GetParam().settings);
      const Endpoint survivor = worker.connect(me.addresses[0]).value();
      (void)worker.send(survivor, rendezvous_tag, me.payload(large_bytes, rendezvous_tag));
      to_victim.take(&worker);
      for (Tag tag = 0; tag < whole_count; ++tag) {
        const Request sent = worker.send(survivor, tag, me.payload(tag * 100, tag));
        ASSERT_EQ(worker.wait(sent, wait_limit).status, Status::ok);
      }
      worker.progress();
      (void)raise(SIGKILL);
    });
    me.peer = me.arrival({.tag = rendezvous_tag}).source;
    to_victim.post();
    victim.await_kill();

    // A send to the dead peer must not discard the messages that are still unread.
    me.watch(me.post_send(0, 8));
    EXPECT_EQ(me.disconnect().error.status, Status::peer_failed);
    EXPECT_EQ(me.post_send(0, 8).status(), Status::peer_failed);
    EXPECT_EQ(
        me.status(me.post_receive({.tag = rendezvous_tag, .source = me.peer}, large_bytes).request),
        Status::peer_failed);
    for (Tag tag = 0; tag < whole_count; ++tag) {
      me.expect(me.post_receive({.mask = 0, .source = me.peer}, tag * 100), tag, tag * 100);
    }
    EXPECT_EQ(me.disconnects.size(), 1U);
  }});
}

// An address of its own keeps other tests from taking the port between the two servers.
const std::string restart_host = "127.0.0.17";

void run_old_server(const Settings& settings, const Mailbox& to_client) {
  Worker worker = make_worker(settings);
  const Listener listener = worker.listen(restart_host + ":0").value();
  to_client.post(bytes_of_text(restart_host + ":" + std::to_string(worker.port(listener).value())));
  to_client.post(worker.address().value());
  ASSERT_EQ(worker.wait(worker.receive({.tag = 1}, {}), wait_limit).status, Status::ok);
  to_client.post();
  while (true) pause();
}

void run_new_server(const Settings& settings, const Mailbox& to_server, const Mailbox& to_client) {
  Worker worker = make_worker(settings);
  ASSERT_TRUE(worker.listen(text_of(to_server.take())).ok());
  to_client.post();
  const Completion first = worker.wait(worker.receive({.mask = 0}, {}), wait_limit);
  EXPECT_EQ(first.status, Status::ok);
  EXPECT_EQ(first.message.tag, 3U);
  EXPECT_EQ(worker.counter("messages").value(), 0U);
  to_server.take(&worker);
}

TEST_P(Death, AServerRestartedOnItsPortGetsNothingMeantForTheOldOne) {
  run_unconnected({[](Role& me) {
    const Mailbox to_client;
    const Mailbox to_server;
    Child old_server([&] { run_old_server(GetParam().settings, to_client); });
    Child new_server([&] { run_new_server(GetParam().settings, to_server, to_client); });
    const std::string host_port = text_of(to_client.take());
    const Address old_address = to_client.take();
    me.peer = me.worker.connect(host_port).value();
    me.send(1, 0);
    to_client.take(&me.worker);

    const Request offered = me.post_send(2, large_bytes);
    const ConstBytes filler = me.payload(16 * kib, 2);
    Request queued;
    while (!(queued = me.worker.send(me.peer, 2, filler)).pending()) {
      ASSERT_EQ(queued.status(), Status::ok);
    }
    old_server.kill();
    to_server.post(bytes_of_text(host_port));
    to_client.take();

    EXPECT_EQ(me.disconnect().error.status, Status::peer_failed);
    EXPECT_EQ(me.status(offered), Status::outcome_unknown);
    const Completion last = me.finish(queued);
    EXPECT_TRUE(last.cause == Status::peer_failed || last.cause == Status::ok) << last.cause;
    EXPECT_EQ(me.post_send(2, 8).status(), Status::peer_failed);
    me.peer = me.worker.connect(old_address).value();
    EXPECT_EQ(me.status(me.post_send(2, 8)), Status::unreachable);

    me.peer = me.worker.connect(host_port).value();
    EXPECT_EQ(me.status(me.post_send(3, 0, {.synchronous = true})), Status::ok);
    EXPECT_EQ(me.info().transport, transport());
    to_server.post();
    new_server.join();
  }});
}

}  // namespace
}  // namespace keel::test
