// A region that is deregistered in mid-transfer fails that access, and nothing else.
#include "keel/sim.hpp"
#include "support/checks.hpp"

namespace keel::test {
namespace {

// Deregisters and overwrites the region once its first bytes have gone out.
Status get_while_region_goes(MutableBytes buffer) {
  std::vector<std::byte> memory(buffer.size(), std::byte{1});
  sim::World world(1, {.network = {.window_bytes = buffer.size() / 5}});
  Worker& client = world.add_worker("client");
  Worker& server = world.add_worker("server");
  const Region region = server.register_memory(memory).value();
  const RemoteKey key = RemoteKey::unpack(server.pack_key(region).value()).value();
  world.add_rule(server, {.packet = "data", .then = [&] {
                            server.deregister(region);
                            std::ranges::fill(memory, std::byte{2});
                          }});

  const Endpoint endpoint = client.connect(server.address().value()).value();
  const Status status = client.wait(client.get(endpoint, key, 0, buffer)).status;
  EXPECT_EQ(client.wait(client.close(endpoint)).status, Status::ok);
  return status;
}

TEST(Deregistration, AStreamedGetThatLosesItsRegionLeavesTheEndpointOpen) {
  std::vector<std::byte> buffer(std::size_t{3} << 20);
  EXPECT_EQ(get_while_region_goes(buffer), Status::invalid_key);
}

TEST(Deregistration, AGetThatIsAllUnderWayReturnsWhatTheRegionHeld) {
  std::vector<std::byte> buffer(5000);
  EXPECT_EQ(get_while_region_goes(buffer), Status::ok);
  EXPECT_EQ(buffer, std::vector(5000, std::byte{1}));
}

}  // namespace
}  // namespace keel::test
