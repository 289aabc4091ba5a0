// The faults that hit only a part of a world's network: one link, one side, one peer or one packet.
#include "keel/sim.hpp"
#include "support/checks.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

/// Its parameter is the world's seed. No packet is replayed at random, so each stale one is a
/// rule's. Nothing reconnects, so each fault shows.
class NetworkFault : public testing::TestWithParam<std::uint64_t> {
 protected:
  NetworkFault() {
    EXPECT_TRUE(b.listen(":1"));
    b.on_disconnect([this](const EndpointInfo& info) { seen_by_b = info.error.status; });
  }

  static Endpoint connect(Worker& client, std::string_view host_port = "b:1") {
    const Endpoint endpoint = client.connect(host_port).value();
    EXPECT_EQ(client.wait(client.connected(endpoint)).status, Status::ok);
    return endpoint;
  }
  Status send_large(Endpoint endpoint) {
    (void)b.receive({.tag = 1}, destination);
    return a.wait(a.send(endpoint, 1, large)).status;
  }
  bool is_open(Endpoint endpoint) { return a.info(endpoint)->state == EndpointState::open; }
  static bool has(Worker& worker, Tag tag) {
    return worker.probe({.tag = tag}).value().has_value();
  }
  static std::uint64_t stale(Worker& worker) { return worker.counter("stale_dropped").value(); }

  std::vector<char> large = std::vector<char>(5000, 'x');
  std::vector<char> destination = std::vector<char>(5000);
  Status seen_by_b = Status::pending;
  sim::World world{GetParam(),
                   {.network = {.busy_chance = 0.3, .readable_chance = 0, .replay_chance = 0},
                    .settings = {{"reconnect", "off"}}}};
  Worker& a = world.add_worker("a");
  Worker& b = world.add_worker("b");
};

INSTANTIATE_TEST_SUITE_P(Seeds, NetworkFault, testing::Values(1, 2, 3));

TEST_P(NetworkFault, AConnectTakesTheFirstLinkThatWorks) {
  ASSERT_EQ(world.add_link(a, b), 1);
  ASSERT_EQ(world.add_link(b, a), 2);
  const Endpoint on_first = connect(a);
  world.partition(a, b, {.link = 0});
  const Endpoint on_second = connect(a);
  world.run();
  EXPECT_EQ(a.info(on_first)->error.status, Status::peer_failed);
  world.reset(a, b, {.link = 2});
  EXPECT_EQ(send_large(on_second), Status::ok);
  world.reset(b, a, {.link = 1});
  world.run();
  EXPECT_EQ(a.info(on_second)->error.status, Status::peer_failed);
}

TEST_P(NetworkFault, APartitionStopsEveryLinkUntilOneIsHealed) {
  world.add_link(a, b);
  world.partition(a, b);
  const Endpoint refused = a.connect(b.address().value()).value();
  EXPECT_EQ(a.wait(a.connected(refused)).status, Status::unreachable);
  EXPECT_TRUE(is_error(a.info(refused)->error, Status::unreachable, "on link 1"));
  world.heal(a, b, {.link = 1});
  EXPECT_EQ(send_large(a.connect(b.address().value()).value()), Status::ok);
}

TEST_P(NetworkFault, TheSideThatIsNotToldOfAResetTimesOut) {
  const Endpoint endpoint = connect(a);
  world.reset(a, b, {.one_sided = true});
  world.run_for(1ms);
  EXPECT_EQ(a.info(endpoint)->error.status, Status::peer_failed);
  world.run_for(8s);
  EXPECT_EQ(seen_by_b, Status::pending);
  world.run_for(2s);
  EXPECT_EQ(seen_by_b, Status::peer_failed);
}

TEST_P(NetworkFault, AOneSidedPartitionStopsOnlyTheTrafficToTheFirstWorker) {
  const Endpoint to_b = a.connect(b.address().value()).value();
  ASSERT_EQ(a.wait(a.connected(to_b)).status, Status::ok);
  world.partition(a, b, {.one_sided = true});
  for (Tag tag = 0; tag < 20; ++tag) (void)a.send(to_b, tag, {});
  (void)b.send(b.connect(a.address().value()).value(), 1, {});
  world.run_for(1s);
  EXPECT_TRUE(has(b, 19));
  EXPECT_FALSE(has(a, 1));
  world.heal(a, b, {.one_sided = true});
  world.run();
  EXPECT_TRUE(has(a, 1));
  EXPECT_TRUE(is_open(to_b));
}

TEST_P(NetworkFault, AnOutageThatChangesItsDirectionTimesOutFromItsStart) {
  const Endpoint endpoint = connect(a);
  world.partition(a, b, {.one_sided = true});
  world.run_for(5s);
  world.partition(b, a, {.one_sided = true});
  world.heal(a, b, {.one_sided = true});
  world.run_for(5001ms);
  EXPECT_EQ(a.info(endpoint)->error.status, Status::peer_failed);
  EXPECT_EQ(seen_by_b, Status::peer_failed);
}

TEST_P(NetworkFault, ARuleForOnePeerCountsNoOtherPeersPackets) {
  Worker& c = world.add_worker("c");
  const Endpoint from_a = connect(a);
  const Endpoint from_c = connect(c);
  world.add_rule(b, c,
                 {.when = sim::When::before_receive,
                  .packet = "eager_tag",
                  .nth = 2,
                  .fault = sim::Fault::reset});
  for (Tag tag = 0; tag < 3; ++tag) {
    (void)a.send(from_a, tag, {});
    world.run();
    (void)c.send(from_c, 10 + tag, {});
    world.run();
  }
  EXPECT_TRUE(is_open(from_a));
  EXPECT_TRUE(has(b, 2));
  EXPECT_TRUE(has(b, 10));
  EXPECT_FALSE(has(b, 11));
}

TEST_P(NetworkFault, AHeldPacketDelaysOnlyWhatFollowsOnItsConnection) {
  const Endpoint held = connect(a);
  const Endpoint other = connect(a);
  world.add_rule(a, {.packet = "eager_tag", .nth = 2, .fault = sim::Fault::hold, .duration = 5s});
  for (Tag tag = 1; tag <= 3; ++tag) (void)a.send(held, tag, {});
  world.run_for(1ms);
  (void)a.send(other, 4, {});
  world.run_for(4990ms);
  EXPECT_TRUE(has(b, 1) && has(b, 4));
  EXPECT_FALSE(has(b, 2) || has(b, 3));
  world.run_for(20ms);
  EXPECT_TRUE(has(b, 2) && has(b, 3));
  world.run();
  EXPECT_TRUE(is_open(held));
}

TEST_P(NetworkFault, APacketThatIsHeldForEverEndsOnlyItsConnection) {
  const Endpoint held = connect(a);
  const Endpoint other = connect(a);
  world.add_rule(a, {.packet = "data", .fault = sim::Fault::hold, .duration = forever});
  const TimePoint start = world.now();
  EXPECT_EQ(send_large(held), Status::outcome_unknown);
  EXPECT_GT(world.now() - start, 8s);
  world.run();
  EXPECT_EQ(seen_by_b, Status::peer_failed);
  EXPECT_LT(world.now() - start, 11s);
  EXPECT_EQ(send_large(other), Status::ok);
}

TEST_P(NetworkFault, AResetDoesNotWaitForAHeldPacket) {
  world.add_rule(a, {.packet = "eager_tag", .fault = sim::Fault::hold, .duration = 5s});
  const Endpoint endpoint = connect(a);
  for (int count = 0; count < 20; ++count) (void)a.send(endpoint, 1, {});
  world.run_for(1ms);
  world.reset(a, b);
  world.run_for(1ms);
  EXPECT_EQ(seen_by_b, Status::peer_failed);
  EXPECT_FALSE(has(b, 1));
}

TEST_P(NetworkFault, ARulesResetDoesNotWaitForAHeldPacketEither) {
  world.add_rule(a, {.packet = "eager_tag", .fault = sim::Fault::hold, .duration = 5s});
  world.add_rule(a, {.packet = "eager_tag", .nth = 2, .fault = sim::Fault::reset});
  const Endpoint endpoint = connect(a);
  for (int count = 0; count < 2; ++count) (void)a.send(endpoint, 1, {});
  world.run_for(10ms);
  EXPECT_EQ(seen_by_b, Status::peer_failed);
  EXPECT_FALSE(has(b, 1));
}

TEST_P(NetworkFault, ACopyOfAnRtrOrAFinIsDroppedAsStale) {
  const Endpoint endpoint = connect(a);
  std::uint64_t copies = 0;
  for (const char* packet : {"rtr", "fin"}) {
    for (const Duration delay : {Duration(), Duration(1min)}) {
      world.add_rule(b, {.packet = packet, .fault = sim::Fault::duplicate, .duration = delay});
      EXPECT_EQ(send_large(endpoint), Status::ok);
      world.run_for(59s);
      EXPECT_EQ(stale(a), delay == Duration() ? copies + 1 : copies);
      world.run();
      EXPECT_EQ(stale(a), ++copies);
    }
  }
  EXPECT_TRUE(is_open(endpoint));
}

TEST_P(NetworkFault, ALateFinDoesNotCompleteTheNextSend) {
  const Endpoint endpoint = connect(a);
  world.add_rule(b, {.packet = "fin", .fault = sim::Fault::duplicate});
  ASSERT_EQ(send_large(endpoint), Status::ok);
  const Request next = a.send(endpoint, 1, large);
  world.run();
  EXPECT_EQ(stale(a), 1);
  EXPECT_EQ(a.test(next).status, Status::pending);
}

TEST_P(NetworkFault, ACopyOfACancelOrOfAnAnswerIsDroppedAsStale) {
  const Endpoint endpoint = connect(a);
  world.add_rule(a, {.packet = "cancel", .fault = sim::Fault::duplicate});
  world.add_rule(b, {.packet = "answer", .fault = sim::Fault::duplicate});
  const Request send = a.send(endpoint, 1, large);
  world.run();
  (void)a.cancel(send);
  EXPECT_EQ(a.wait(send).status, Status::cancelled);
  const RemoteKey key =
      RemoteKey::unpack(
          b.pack_key(b.register_memory(std::as_writable_bytes(std::span(large))).value()).value())
          .value();
  EXPECT_EQ(a.wait(a.get(endpoint, key, 0, destination)).status, Status::ok);
  world.run();
  EXPECT_EQ(stale(b), 1);
  EXPECT_EQ(stale(a), 1);
  EXPECT_TRUE(is_open(endpoint));
}

TEST_P(NetworkFault, ACopyIsLostWithItsConnection) {
  const Endpoint endpoint = connect(a);
  world.add_rule(b, {.packet = "fin", .fault = sim::Fault::duplicate});
  ASSERT_EQ(send_large(endpoint), Status::ok);
  world.restart(b);
  world.run();
  EXPECT_EQ(stale(a), 0);
}

Error refusal_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Exception& exception) {
    return {exception.status(), exception.what()};
  }
  return {};
}

TEST(NetworkFaultCall, AWrongOneSaysWhy) {
  sim::World world(1);
  Worker& a = world.add_worker("a");
  Worker& b = world.add_worker("b");
  const auto is_refused = [](std::string_view words, const std::function<void()>& call) {
    return is_error(refusal_of(call), Status::invalid_argument, words);
  };
  EXPECT_TRUE(is_refused("add_link", [&] { world.partition(a, b, {.link = 1}); }));
  EXPECT_TRUE(is_refused("add_link", [&] { world.heal(a, b, {.link = std::size_t{1} << 32}); }));
  EXPECT_TRUE(is_refused("different", [&] { world.reset(a, a, {.one_sided = true}); }));
  EXPECT_TRUE(is_refused("different", [&] { world.add_link(a, a); }));
  EXPECT_TRUE(is_refused("at most 64", [&] {
    for (int count = 0; count < 64; ++count) world.add_link(a, b);
  }));
  EXPECT_TRUE(is_refused("after_send", [&] {
    world.add_rule(a, {.when = sim::When::before_receive, .fault = sim::Fault::hold});
  }));
  EXPECT_TRUE(is_refused(
      "hello", [&] { world.add_rule(a, b, {.packet = "hello", .fault = sim::Fault::duplicate}); }));

  sim::Overlay overlay;
  Worker& real = overlay.add_worker(Context::create({{"transports", "shm"}}).value());
  EXPECT_TRUE(is_refused("World", [&] { overlay.add_rule(real, {.fault = sim::Fault::hold}); }));
}

}  // namespace
}  // namespace keel::test
