// Races in the handshake that only some orders of packets bring out. Each test tries many seeds.
#include "keel/sim.hpp"
#include "support/checks.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t race_seeds = 500;

/// Two workers whose packets are often delayed. It records the errors of their failed endpoints.
struct RacingWorkers {
  explicit RacingWorkers(std::uint64_t seed)
      : world(seed, {.network = {.stall_chance = 0.2, .max_stall = 500us, .busy_chance = 0.3}}) {
    for (Worker* worker : {&a, &b}) {
      worker->on_disconnect([this](const EndpointInfo& info) {
        if (info.error.status != Status::closed) failures.push_back(info.error.message);
      });
    }
  }

  void run_briefly() { world.run_for(std::chrono::microseconds(world.random(200))); }

  std::vector<std::string> failures;
  sim::World world;
  Worker& a = world.add_worker("a");
  Worker& b = world.add_worker("b");
};

TEST(HandshakeRace, ClosingAndConnectingAgainWhileThePeerConnectsFailsNoEndpoint) {
  for (std::uint64_t seed = 0; seed < race_seeds; ++seed) {
    RacingWorkers workers(seed);
    for (int round = 0; round < 3; ++round) {
      for (const auto& [near, far] :
           {std::pair(&workers.a, &workers.b), {&workers.b, &workers.a}}) {
        const Endpoint endpoint = near->connect(far->address().value()).value();
        (void)near->send(endpoint, 1, {});
        if (workers.world.random(2) == 0) (void)near->close(endpoint);
      }
      workers.run_briefly();
    }
    workers.world.run();
    ASSERT_EQ(workers.failures, std::vector<std::string>()) << "seed " << seed;
  }
}

TEST(HandshakeRace, AMessageToAPeerIsNeverLostInSilenceWithAWithdrawnConnection) {
  for (std::uint64_t seed = 0; seed < race_seeds; ++seed) {
    RacingWorkers workers(seed);
    Worker& a = workers.a;
    const Peer peer = a.insert(workers.b.address().value()).value();
    bool told = false;
    a.on_disconnect([&](const EndpointInfo&) { told = true; });
    (void)a.connected(peer);
    (void)workers.b.connect(a.address().value());
    workers.world.add_rule(a, {.packet = "request", .then = [&] {
                                 (void)a.close(peer, {.force = true});
                                 (void)a.send(peer, 1, {});
                               }});
    (void)a.send(peer, 1, {});
    workers.world.run();
    ASSERT_TRUE(told || workers.b.probe({.tag = 1}).value()) << "seed " << seed;
  }
}

TEST(HandshakeRace, AClientThatComputesInMidHandshakeStillConnects) {
  for (std::uint64_t seed = 0; seed < race_seeds; ++seed) {
    RacingWorkers workers(seed);
    Worker& a = workers.a;
    workers.world.add_rule(a, {.when = sim::When::before_receive,
                               .packet = "challenge",
                               .fault = sim::Fault::pause,
                               .duration = 1min});
    const Endpoint endpoint = a.connect(workers.b.address().value()).value();
    ASSERT_EQ(a.wait(a.connected(endpoint)).status, Status::ok) << "seed " << seed;
  }
}

TEST(HandshakeRace, AServerThatComputesInMidHandshakeStillSaysWhyItRefuses) {
  for (std::uint64_t seed = 0; seed < race_seeds; ++seed) {
    RacingWorkers workers(seed);
    Worker& a = workers.a;
    ASSERT_TRUE(workers.b.listen(":1", [](const Applicant&) { return false; }));
    sim::Rule pause{.packet = "challenge", .fault = sim::Fault::pause, .duration = 1min};
    workers.world.add_rule(workers.b, pause);
    pause.when = sim::When::before_send;
    pause.packet = "refuse";
    if (seed % 2 == 0) workers.world.add_rule(workers.b, pause);
    ASSERT_EQ(a.wait(a.connected(a.connect("b:1").value())).status, Status::rejected)
        << "seed " << seed;
  }
}

}  // namespace
}  // namespace keel::test
