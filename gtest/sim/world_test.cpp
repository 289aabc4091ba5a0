// What a simulated world promises to the tests that are written on it.
#include <sstream>

#include "keel/sim.hpp"
#include "support/checks.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

class SimWorld : public testing::Test {
 protected:
  Endpoint connect() {
    const Endpoint endpoint = a.connect(b.address().value()).value();
    EXPECT_EQ(a.wait(a.connected(endpoint)).status, Status::ok);
    return endpoint;
  }

  std::vector<char> large = std::vector<char>(5000, 'x');
  std::vector<char> destination = std::vector<char>(5000);
  sim::World world{1, {.network = {.readable_chance = 0}}};
  Worker& a = world.add_worker("a");
  Worker& b = world.add_worker("b");
};

TEST_F(SimWorld, WaitingInOneWorkerDrivesTheOthers) {
  const Request receive = b.receive({.tag = 1}, destination);
  EXPECT_EQ(a.wait(a.send(connect(), 1, large)).status, Status::ok);
  EXPECT_EQ(b.test(receive).status, Status::ok);
  EXPECT_EQ(destination, large);
}

TEST_F(SimWorld, AWaitTakesItsTimeoutInVirtualTime) {
  const TimePoint start = a.now();
  EXPECT_EQ(a.wait(24h), Status::timed_out);
  EXPECT_GE(world.now() - start, 24h);
  EXPECT_LT(world.now() - start, 24h + 1ms);
}

TEST_F(SimWorld, AWaitThatNothingCanEndReturns) {
  EXPECT_EQ(a.wait(a.receive({.tag = 0}, destination)).status, Status::pending);
}

TEST_F(SimWorld, ALoopOfProgressCallsMovesTheClock) {
  const TimePoint deadline = a.now() + 1min;
  const Request receive = a.receive({.tag = 0}, destination, {deadline});
  Completion completion;
  while ((completion = a.test(receive)).status == Status::pending) a.progress();
  EXPECT_EQ(completion.status, Status::timed_out);
  EXPECT_LT(a.now(), deadline + 1ms);
}

TEST_F(SimWorld, ListenersAreReachedByHostAndPort) {
  ASSERT_TRUE(b.listen(":80"));
  EXPECT_TRUE(is_error(b.listen("b:80").error(), Status::system_error, "in use"));
  EXPECT_TRUE(is_error(b.listen("a:81").error(), Status::system_error, "'b'"));
  EXPECT_EQ(a.connect("b").status(), Status::invalid_argument);
  EXPECT_EQ(a.wait(a.connected(a.connect("b:80").value())).status, Status::ok);
  EXPECT_EQ(a.wait(a.connected(a.connect("b:81").value())).status, Status::unreachable);
  EXPECT_EQ(a.wait(a.connected(a.connect("c:80").value())).status, Status::unreachable);
}

TEST_F(SimWorld, APartitionIsNoticedAtThePeerTimeout) {
  const Request receive = a.receive({.source = connect()}, destination);
  const TimePoint start = world.now();
  world.partition(a, b);
  EXPECT_EQ(a.wait(receive).status, Status::peer_failed);
  EXPECT_GT(world.now() - start, 8s);
  EXPECT_LE(world.now() - start, 10s);
}

TEST_F(SimWorld, APartitionThatHealsInTimeOnlyDelays) {
  const Endpoint endpoint = connect();
  world.partition(a, b);
  const TimePoint healed = world.now() + 5s;
  world.after(5s, [&] { world.heal(a, b); });
  (void)b.receive({.tag = 1}, destination);
  EXPECT_EQ(a.wait(a.send(endpoint, 1, large)).status, Status::ok);
  EXPECT_GT(world.now(), healed);
  EXPECT_TRUE(world.run());
  EXPECT_EQ(a.info(endpoint)->state, EndpointState::open);
}

TEST_F(SimWorld, AResetFailsBothSidesIfOneDoesNotReconnect) {
  Worker& c = world.add_worker("c", {{"reconnect", "off"}});
  const Endpoint endpoint = c.connect(b.address().value()).value();
  world.run();
  Status cause = Status::pending;
  b.on_disconnect([&](const EndpointInfo& info) { cause = info.error.status; });
  world.reset(c, b);
  world.run();
  EXPECT_EQ(cause, Status::peer_failed);
  EXPECT_EQ(c.info(endpoint)->error.status, Status::peer_failed);
}

TEST_F(SimWorld, APausedPeerIsNotDeclaredDead) {
  const Endpoint endpoint = connect();
  (void)b.receive({.tag = 1}, destination);
  const TimePoint resumed = world.now() + 1h;
  world.pause(b, 1h);
  EXPECT_EQ(a.wait(a.send(endpoint, 1, large)).status, Status::ok);
  EXPECT_GT(world.now(), resumed);
}

TEST_F(SimWorld, ARestartedWorkerHasTheOldPortAndANewAddress) {
  const Address old = b.address().value();
  ASSERT_TRUE(b.listen(":80"));
  world.restart(b);
  ASSERT_TRUE(b.listen(":80"));
  EXPECT_NE(b.address().value(), old);
  const Endpoint stale = a.connect(old).value();
  EXPECT_EQ(a.wait(a.connected(stale)).status, Status::unreachable);
  EXPECT_TRUE(is_error(a.info(stale)->error, Status::unreachable, "another worker"));
  EXPECT_EQ(a.wait(a.connected(a.connect("b:80").value())).status, Status::ok);
}

TEST_F(SimWorld, ARuleCrashesTheReceiverJustAfterItsSecondRtr) {
  const Endpoint endpoint = connect();
  int calls = 0;
  world.add_rule(b,
                 {.packet = "rtr", .nth = 2, .fault = sim::Fault::crash, .then = [&] { ++calls; }});
  for (const Status expected : {Status::ok, Status::outcome_unknown}) {
    (void)b.receive({.tag = 1}, destination);
    EXPECT_EQ(a.wait(a.send(endpoint, 1, large)).status, expected);
  }
  EXPECT_EQ(calls, 1);
}

TEST_F(SimWorld, ARuleBeforeASendKeepsThePacketFromLeaving) {
  Worker& c = world.add_worker("c", {{"reconnect", "off"}});
  const Endpoint endpoint = c.connect(b.address().value()).value();
  world.run();
  world.add_rule(c, {.when = sim::When::before_send, .fault = sim::Fault::reset});
  EXPECT_EQ(c.wait(c.send(endpoint, 1, large)).status, Status::peer_failed);
}

TEST_F(SimWorld, AResetIsFollowedUpAtOnceThoughAnotherRulePausesAtTheSamePacket) {
  const Endpoint endpoint = connect();
  int calls = 0;
  world.add_rule(a, {.fault = sim::Fault::reset, .then = [&] { ++calls; }});
  world.add_rule(a, {.fault = sim::Fault::pause, .duration = 1h});
  (void)a.send(endpoint, 1, {});
  world.run_for(1ms);
  EXPECT_EQ(calls, 1);
  world.run();
  EXPECT_EQ(calls, 1);
}

TEST_F(SimWorld, ARulePausesTheWorkerBeforeItGetsThePacket) {
  const Endpoint endpoint = connect();
  world.add_rule(b, {.when = sim::When::before_receive, .fault = sim::Fault::pause});
  (void)a.send(endpoint, 1, {});
  world.run_for(900ms);
  EXPECT_FALSE(b.probe({.tag = 1}).value());
  world.run_for(200ms);
  EXPECT_TRUE(b.probe({.tag = 1}).value());
}

TEST_F(SimWorld, TasksBlockInTurn) {
  const Address address = b.address().value();
  world.spawn(a, [&] {
    EXPECT_EQ(a.wait(a.send(a.connect(address).value(), 1, large)).status, Status::ok);
  });
  world.spawn(b, [&] {
    world.run_for(5s);
    EXPECT_EQ(b.counter("endpoints").value(), 0) << "a task that computes drives nothing";
    const Request receive = b.receive({.tag = 1}, destination);
    while (b.test(receive).status == Status::pending) b.progress();
  });
  EXPECT_TRUE(world.run());
  EXPECT_EQ(destination, large);
}

TEST_F(SimWorld, ACrashUnwindsTheTaskAndRunsNoHandler) {
  const auto token = std::make_shared<int>();
  world.spawn(b, [&] {
    const std::vector held{token};
    b.on_complete(b.receive({.tag = 0}, {}), [](const Completion&) { ADD_FAILURE(); });
    for (;;) b.wait();
  });
  EXPECT_FALSE(world.run());
  EXPECT_EQ(token.use_count(), 2);
  world.restart(b);
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_TRUE(world.run());
}

TEST_F(SimWorld, EndsWithATaskThatIsBlockedAndOneThatNeverStarted) {
  world.spawn(a, [&] { (void)a.wait(a.receive({.tag = 0}, destination)); });
  EXPECT_FALSE(world.run());
  world.spawn(b, [] { ADD_FAILURE(); });
}

TEST_F(SimWorld, WhatOtherCodeThrowsComesOutOfTheWaitAndLeavesTheWorkerIntact) {
  world.spawn(b, [] { throw std::out_of_range("from a task"); });
  EXPECT_THROW(a.progress(), std::out_of_range);
  world.after(1s, [] { throw std::domain_error("from an action"); });
  EXPECT_THROW(a.wait(), std::domain_error);
  connect();
}

TEST_F(SimWorld, AWorkerThatIsWaitedInCannotBeWaitedInAgain) {
  world.after(1s, [&] { EXPECT_EQ(a.wait(), Status::timed_out); });
  EXPECT_EQ(a.wait(2s), Status::timed_out);
}

TEST_F(SimWorld, WrongCallsThrow) {
  Worker stranger;
  EXPECT_THROW(world.crash(stranger), Exception);
  EXPECT_THROW(world.add_worker("a"), Exception);
  EXPECT_THROW(world.add_worker("c", {{"no_such_setting", "1"}}), Exception);
  EXPECT_THROW(world.add_rule(a, {.packet = "rtx"}), Exception);
  EXPECT_THROW(world.add_rule(a, {.nth = 0}), Exception);
  EXPECT_THROW(world.partition(a, a), Exception);
  EXPECT_THROW(sim::World(1, {.network = {.window_bytes = 0}}), Exception);
  world.spawn(a, [] {});
  EXPECT_THROW(world.spawn(a, [] {}), Exception);
}

std::string trace_of_tasks(std::uint64_t seed) {
  std::ostringstream trace;
  sim::World world(seed, {.network = {.many_routes = true}, .trace = &trace});
  Worker& server = world.add_worker("server");
  EXPECT_TRUE(server.listen(":1"));
  world.spawn(server, [&] {
    for (int count = 0; count < 3; ++count) (void)server.wait(server.receive({.tag = 0}, {}));
  });
  for (const char* name : {"x", "y", "z"}) {
    Worker& client = world.add_worker(name);
    world.spawn(client, [&client] {
      const Endpoint endpoint = client.connect("server:1").value();
      (void)client.wait(client.send(endpoint, 0, {}, {.synchronous = true}));
    });
  }
  EXPECT_TRUE(world.run());
  return trace.str();
}

TEST(SimSeed, DecidesTheWholeTraceOfTasks) {
  EXPECT_EQ(trace_of_tasks(5), trace_of_tasks(5));
  EXPECT_NE(trace_of_tasks(5), trace_of_tasks(6));
}

TEST(SimSeed, DecidesTheWholeTraceOfAWorkload) {
  const auto trace_of = [](std::uint64_t seed) {
    std::ostringstream trace;
    sim::Report report;
    sim::check_seed(seed, report, &trace);
    return trace.str();
  };
  for (std::uint64_t seed = 0; seed < 30; ++seed) EXPECT_TRUE(trace_of(seed) == trace_of(seed));
}

TEST(SimOverlay, ARuleCrashesAWorkerOnARealTransport) {
  const Context context =
      Context::create({{"transports", "tcp"}, {"tcp_interfaces", "lo"}}).value();
  sim::Overlay overlay;
  Worker& a = overlay.add_worker(context);
  Worker& b = overlay.add_worker(context);
  overlay.add_rule(
      b, {.when = sim::When::after_receive, .packet = "rts_tag", .fault = sim::Fault::crash});
  const Request send = a.send(a.connect(b.address().value()).value(), 1, {}, {.synchronous = true});
  Completion completion;
  while ((completion = a.wait(send, 1ms)).status == Status::pending) b.wait(1ms);
  EXPECT_EQ(completion.status, Status::outcome_unknown);
  EXPECT_EQ(completion.cause, Status::peer_failed);
}

}  // namespace
}  // namespace keel::test
