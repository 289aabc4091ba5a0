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
  // --gtest_random_seed=N --gtest_shuffle gives other moments.
  const std::uint64_t seed = GTEST_FLAG_GET(random_seed);
  run_kill_storm(GetParam(), is_sanitized ? 150 : 1000, seed << 32U);
}

enum class Legacy { nothing, forked_child, bare_clone };
enum class Manner { busy, idle, asleep, event_loop, rarely };

// The orphan lives until its note comes.
void leave_behind(Legacy legacy, const Mailbox& to_orphan) {
  if (legacy == Legacy::nothing) return;
  // The bare system call runs no fork handlers, so its child keeps every descriptor.
  const long child = legacy == Legacy::forked_child ? fork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0);
  must(child >= 0, "fork");
  if (child > 0) return;
  to_orphan.take();
  _exit(EXIT_SUCCESS);
}

void drive_until_disconnect(Role& me, Manner manner) {
  const auto is_told = [&] { return !me.disconnects.empty(); };
  if (manner == Manner::asleep) return me.until(is_told);
  if (manner == Manner::event_loop) {
    ASSERT_TRUE(loop_until(me.worker, is_told));
  }
  for (const TimePoint limit = me.worker.now() + wait_limit; !is_told();) {
    ASSERT_LT(me.worker.now(), limit);
    if (manner == Manner::rarely) std::this_thread::sleep_for(40ms);
    me.worker.progress();
  }
}

void notice_death(Role& me, const Settings& settings, Manner manner, Legacy legacy) {
  const Mailbox to_victim;
  const Mailbox to_orphan;
  Child victim([&] {
    Worker worker = make_worker(settings);
    const Endpoint survivor = worker.connect(me.addresses[0]).value();
    ASSERT_EQ(worker.wait(worker.send(survivor, 1, {}), wait_limit).status, Status::ok);
    to_victim.take(&worker);
    leave_behind(legacy, to_orphan);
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
    if (manner == Manner::busy) traffic.start(worker.connect(me.addresses[0]).value());
    while (true) worker.wait();
  });
  Traffic traffic(me.worker);
  me.peer = me.receive(1, 0).source;
  me.until([&] { return manner != Manner::busy || traffic.endpoint_count() == 1; });
  const Watched& waiting = me.watch(me.post_receive({.tag = 3, .source = me.peer}, 8).request);
  const Incoming last_words = me.post_receive({.tag = 2}, 0);
  to_victim.post();

  drive_until_disconnect(me, manner);
  const TimePoint noticed = me.worker.now();
  to_orphan.post();
  const TimePoint death{Duration(me.expect(last_words, 2, 0).immediate.value())};
  const std::array names{"busy", "idle", "asleep", "in an event loop", "progress every 40 ms"};
  report(names.at(static_cast<std::size_t>(manner)), noticed - death);
  // The promise is 100 ms, which only a machine with a free core can keep.
  EXPECT_LT(noticed - death, 2s);
  EXPECT_EQ(me.disconnect().endpoint, me.peer);
  EXPECT_TRUE(is_error(me.disconnect().error, Status::peer_failed));
  EXPECT_EQ(waiting.completion.status, Status::peer_failed);
  victim.await_kill();
}

class Noticing : public Scenario {
 protected:
  void in_every_manner(Legacy legacy) const {
    for (const Manner manner :
         {Manner::busy, Manner::idle, Manner::asleep, Manner::event_loop, Manner::rarely}) {
      run_unconnected({[&](Role& me) { notice_death(me, GetParam().settings, manner, legacy); }});
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, Noticing, testing::ValuesIn(every_process_setup()),
                         testing::PrintToStringParamName());

TEST_P(Noticing, ADeathIsNoticedHoweverTheWorkerIsDriven) { in_every_manner(Legacy::nothing); }

TEST_P(Noticing, AForkedChildDoesNotHideItsParentsDeath) {
  in_every_manner(Legacy::forked_child);
  if (transport() == "shm") in_every_manner(Legacy::bare_clone);
}

TEST_P(Death, MessagesThatArrivedWholeStayReceivable) {
  constexpr Tag whole_count = 6;  // so few that TCP holds none back
  constexpr Tag offer = 99;
  run_unconnected({[](Role& me) {
    const Mailbox to_victim;
    Child victim([&] {
      Worker worker = make_worker(GetParam().settings);
      const Endpoint survivor = worker.connect(me.addresses[0]).value();
      (void)worker.send(survivor, offer, me.payload(large_bytes, offer));
      to_victim.take(&worker);
      for (Tag tag = 0; tag < whole_count; ++tag) {
        const Request sent = worker.send(survivor, tag, me.payload(tag * 100, tag));
        ASSERT_EQ(worker.wait(sent, wait_limit).status, Status::ok);
      }
      worker.progress();
      (void)raise(SIGKILL);
    });
    me.peer = me.arrival({.tag = offer}).source;
    to_victim.post();
    victim.await_kill();

    // A send to the dead peer must not cost the messages that are still unread.
    me.watch(me.post_send(0, 8));
    EXPECT_EQ(me.disconnect().error.status, Status::peer_failed);
    EXPECT_EQ(me.post_send(0, 8).status(), Status::peer_failed);
    EXPECT_EQ(me.status(me.post_receive({.tag = offer, .source = me.peer}, large_bytes).request),
              Status::peer_failed);
    for (Tag tag = 0; tag < whole_count; ++tag) {
      me.expect(me.post_receive({.mask = 0, .source = me.peer}, tag * 100), tag, tag * 100);
    }
    EXPECT_EQ(me.disconnects.size(), 1U);
  }});
}

// An address of its own keeps other tests from taking the port between the two servers.
const std::string restart_host = "127.0.0.17";

void be_old_server(const Settings& settings, const Mailbox& to_client) {
  Worker worker = make_worker(settings);
  const Listener listener = worker.listen(restart_host + ":0").value();
  to_client.post(bytes_of_text(restart_host + ":" + std::to_string(worker.port(listener).value())));
  to_client.post(worker.address().value());
  ASSERT_EQ(worker.wait(worker.receive({.tag = 1}, {}), wait_limit).status, Status::ok);
  to_client.post();
  while (true) pause();
}

void be_new_server(const Settings& settings, const Mailbox& to_server, const Mailbox& to_client) {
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
    Child old_server([&] { be_old_server(GetParam().settings, to_client); });
    Child new_server([&] { be_new_server(GetParam().settings, to_server, to_client); });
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
