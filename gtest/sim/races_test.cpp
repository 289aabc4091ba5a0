// Races in the handshake that only some orders of packets bring out. Each test tries many seeds.
#include "keel/sim.hpp"
#include "support/checks.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t race_seeds = 500;

/// Two workers whose packets are often held up, and that count their failed endpoints.
struct Rivals {
  explicit Rivals(std::uint64_t seed)
      : world(seed, {.network = {.stall_chance = 0.2, .max_stall = 500us, .busy_chance = 0.3}}) {
    for (Worker* worker : {&a, &b}) {
      worker->on_disconnect([this](const EndpointInfo& info) {
        if (info.error.status != Status::closed) failures.push_back(info.error.message);
      });
    }
  }

  void dawdle() { world.run_for(std::chrono::microseconds(world.random(200))); }

  std::vector<std::string> failures;
  sim::World world;
  Worker& a = world.add_worker("a");
  Worker& b = world.add_worker("b");
};

TEST(HandshakeRace, ClosingAndConnectingAgainWhileThePeerConnectsFailsNoEndpoint) {
  for (std::uint64_t seed = 0; seed < race_seeds; ++seed) {
    Rivals rivals(seed);
    for (int round = 0; round < 3; ++round) {
      for (const auto& [near, far] : {std::pair(&rivals.a, &rivals.b), {&rivals.b, &rivals.a}}) {
        const Endpoint endpoint = near->connect(far->address().value()).value();
        (void)near->send(endpoint, 1, {});
        if (rivals.world.random(2) == 0) (void)near->close(endpoint);
      }
      rivals.dawdle();
    }
    rivals.world.run();
    ASSERT_EQ(rivals.failures, std::vector<std::string>()) << "seed " << seed;
  }
}

TEST(HandshakeRace, AMessageToAPeerIsNeverLostInSilenceWithAWithdrawnConnection) {
  for (std::uint64_t seed = 0; seed < race_seeds; ++seed) {
    Rivals rivals(seed);
    Worker& a = rivals.a;
    const Peer peer = a.insert(rivals.b.address().value()).value();
    bool told = false;
    a.on_disconnect([&](const EndpointInfo&) { told = true; });
    (void)a.connected(peer);
    (void)rivals.b.connect(a.address().value());
    rivals.world.add_rule(a, {.packet = "request", .then = [&] {
                                (void)a.close(peer, {.force = true});
                                (void)a.send(peer, 1, {});
                              }});
    (void)a.send(peer, 1, {});
    rivals.world.run();
    ASSERT_TRUE(told || rivals.b.probe({.tag = 1}).value()) << "seed " << seed;
  }
}

TEST(HandshakeRace, AClientThatComputesInMidHandshakeStillConnects) {
  for (std::uint64_t seed = 0; seed < race_seeds; ++seed) {
    Rivals rivals(seed);
    Worker& a = rivals.a;
    rivals.world.add_rule(a, {.when = sim::When::before_receive,
                              .packet = "challenge",
                              .fault = sim::Fault::pause,
                              .duration = 1min});
    const Endpoint endpoint = a.connect(rivals.b.address().value()).value();
    ASSERT_EQ(a.wait(a.connected(endpoint)).status, Status::ok) << "seed " << seed;
  }
}

TEST(HandshakeRace, AServerThatComputesInMidHandshakeStillSaysWhyItRefuses) {
  for (std::uint64_t seed = 0; seed < race_seeds; ++seed) {
    Rivals rivals(seed);
    Worker& a = rivals.a;
    ASSERT_TRUE(rivals.b.listen(":1", [](const Applicant&) { return false; }));
    sim::Rule pause{.packet = "challenge", .fault = sim::Fault::pause, .duration = 1min};
    rivals.world.add_rule(rivals.b, pause);
    pause.when = sim::When::before_send;
    pause.packet = "refuse";
    if (seed % 2 == 0) rivals.world.add_rule(rivals.b, pause);
    ASSERT_EQ(a.wait(a.connected(a.connect("b:1").value())).status, Status::rejected)
        << "seed " << seed;
  }
}

}  // namespace
}  // namespace keel::test
