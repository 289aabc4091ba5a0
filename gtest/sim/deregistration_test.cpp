// A region that is deregistered in mid-transfer fails that access, and nothing else.
#include "keel/sim.hpp"
#include "support/checks.hpp"

namespace keel::test {
namespace {

TEST(Deregistration, AStreamedGetThatLosesItsRegionLeavesTheEndpointOpen) {
  constexpr std::size_t size_bytes = 5000;
  std::vector<std::byte> memory(size_bytes);
  std::vector<std::byte> buffer(size_bytes);
  sim::World world(1, {.network = {.window_bytes = size_bytes / 5}});
  Worker& client = world.add_worker("client");
  Worker& server = world.add_worker("server");
  const Region region = server.register_memory(memory).value();
  const RemoteKey key = RemoteKey::unpack(server.pack_key(region).value()).value();
  world.add_rule(server, {.packet = "data", .then = [&] { server.deregister(region); }});

  const Endpoint endpoint = client.connect(server.address().value()).value();
  EXPECT_EQ(client.wait(client.get(endpoint, key, 0, buffer)).status, Status::invalid_key);
  EXPECT_EQ(client.wait(client.close(endpoint)).status, Status::ok);
}

}  // namespace
}  // namespace keel::test
