// Workers that compute for far longer than `handshake_timeout` between calls still connect.
#include <thread>

#include "keel/sim.hpp"
#include "wireup/pair.hpp"

namespace keel::test {
namespace {

class SlowPeers : public testing::TestWithParam<WireupCase> {
 protected:
  // These tests sleep on purpose: the time between two calls is what they test.
  static constexpr std::chrono::milliseconds step_time{25};

  void expect_connected(bool is_client_slow, bool is_server_slow) {
    Worker client = context_.create_worker().value();
    Worker server = context_.create_worker().value();
    const Endpoint endpoint = Destination(server, std::get<1>(GetParam())).dial(client).value();
    int steps = 0;
    for (; is_connecting(client, endpoint) && steps < 30; ++steps) {
      for (const TimePoint end = client.now() + step_time; client.now() < end;) {
        if (!is_client_slow) client.progress();
        if (!is_server_slow) server.progress();
        std::this_thread::sleep_for(std::chrono::microseconds(500));
      }
      client.progress();
      server.progress();
    }
    const EndpointInfo info = client.info(endpoint).value();
    EXPECT_EQ(info.state, EndpointState::open) << info.error.message;
    EXPECT_EQ(info.transport, std::get<0>(GetParam()));
    RecordProperty("steps", steps);
  }

  Context context_ = local_context(std::get<0>(GetParam()), {{"handshake_timeout", "10ms"}});
};
INSTANTIATE_TEST_SUITE_P(Over, SlowPeers, every_wireup_case, wireup_case_name);

TEST_P(SlowPeers, ASlowClientGetsIn) { expect_connected(true, false); }
TEST_P(SlowPeers, ASlowServerIsReached) { expect_connected(false, true); }
TEST_P(SlowPeers, BothMayBeSlow) { expect_connected(true, true); }

TEST_P(SlowPeers, ManyClientsConnectToAServerThatAllowsFewPendingConnections) {
  const Context context = local_context(std::get<0>(GetParam()), {{"pending_connections", "2"}});
  Worker server = context.create_worker().value();
  const Destination destination(server, std::get<1>(GetParam()));
  std::vector<std::pair<Worker, Endpoint>> crowd(24);
  for (auto& [client, endpoint] : crowd) {
    client = context.create_worker().value();
    endpoint = destination.dial(client).value();
  }
  for (auto& member : crowd) {
    const auto drive_all = [&] {
      for (auto& each : crowd) each.first.progress();
      server.progress();
    };
    ASSERT_TRUE(
        repeat_until(drive_all, [&] { return !is_connecting(member.first, member.second); }));
    const EndpointInfo info = member.first.info(member.second).value();
    EXPECT_EQ(info.state, EndpointState::open) << info.error.message;
    EXPECT_EQ(info.transport, std::get<0>(GetParam()));
  }
}

TEST(SlowPeersSimulated, AClientThatIsDrivenEveryFiveMinutesConnectsInFewSteps) {
  sim::World world(1);
  Worker& client = world.add_worker("client");
  const Address address = world.add_worker("server").address().value();
  EndpointState state = EndpointState::connecting;
  world.spawn(client, [&] {
    const Endpoint endpoint = client.connect(address).value();
    for (int step = 0; step < 20 && is_connecting(client, endpoint); ++step) {
      world.run_for(std::chrono::minutes(5));
      client.progress();
    }
    state = client.info(endpoint)->state;
  });
  EXPECT_TRUE(world.run());
  EXPECT_EQ(state, EndpointState::open);
}

}  // namespace
}  // namespace keel::test
