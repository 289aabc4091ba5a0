// The progress timeout of an endpoint that is still connecting counts only its peer's silence.
#include "keel/sim.hpp"
#include "support/checks.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

class ProgressTimeout : public testing::Test {
 protected:
  ProgressTimeout() { EXPECT_TRUE(b.listen(":1")); }

  /// Several times as many as may dial one listener at once.
  std::vector<Endpoint> connect_many() {
    std::vector<Endpoint> endpoints(600);
    for (Endpoint& endpoint : endpoints) endpoint = a.connect("b:1").value();
    return endpoints;
  }
  void delay(const char* packet, int count) {
    for (; count > 0; --count) {
      world.add_rule(b, {.packet = packet,
                         .nth = static_cast<std::size_t>(count),
                         .fault = sim::Fault::hold,
                         .duration = 800ms});
    }
  }

  sim::World world{1};
  Worker& a = world.add_worker("a", {{"progress_timeout", "1s"}});
  Worker& b = world.add_worker("b");
};

TEST_F(ProgressTimeout, SparesAnEndpointThatWaitsForAnOlderOneToClose) {
  const Endpoint older = a.connect(b.address().value()).value();
  ASSERT_EQ(a.wait(a.connected(older)).status, Status::ok);
  delay("close", 1);
  delay("challenge", 1);
  const TimePoint start = world.now();
  const Request close = a.close(older);
  EXPECT_EQ(a.wait(a.connected(a.connect(b.address().value()).value())).status, Status::ok);
  EXPECT_GT(world.now() - start, 1600ms);
  EXPECT_EQ(a.wait(close).status, Status::ok);
}

TEST_F(ProgressTimeout, TakesEachPacketOfAHandshakeForProgress) {
  delay("challenge", 1);
  delay("accept", 1);
  EXPECT_EQ(a.wait(a.connected(a.connect("b:1").value())).status, Status::ok);
}

TEST_F(ProgressTimeout, SparesEndpointsThatWaitForTheirTurnToDial) {
  delay("challenge", 600);
  for (const Endpoint endpoint : connect_many())
    ASSERT_EQ(a.wait(a.connected(endpoint)).status, Status::ok);
}

TEST_F(ProgressTimeout, FailsAllEndpointsToAHungListenerAtOnce) {
  world.pause(b, 1h);
  const std::vector<Endpoint> endpoints = connect_many();
  world.run_for(1251ms);
  for (const Endpoint endpoint : endpoints)
    ASSERT_TRUE(is_error(a.info(endpoint)->error, Status::peer_failed, "progress_timeout"));
}

TEST_F(ProgressTimeout, FailsAllEndpointsThatWaitInTurnForAHungWorkerAtOnce) {
  world.pause(b, 1h);
  for (int count = 0; count < 20; ++count) {
    const Endpoint older = a.connect(b.address().value()).value();
    (void)a.send(older, 1, {});
    (void)a.close(older);
  }
  const Request connected = a.connected(a.connect(b.address().value()).value());
  world.run_for(1251ms);
  EXPECT_EQ(a.test(connected).status, Status::peer_failed);
}

}  // namespace
}  // namespace keel::test
