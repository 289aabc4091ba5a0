// A peer's exit is reported after all that it sent. A fork neither hides an exit nor fakes one.
#include <sys/mman.h>
#include <sys/syscall.h>

#include "transports/shm/rig.hpp"

namespace keel::detail::shm {
namespace {

TEST(ShmFailure, AKilledPeerFailsTheLaneAfterAllThatItSent) {
  Node server;
  constexpr std::size_t count = 500;
  const Child child([&] {
    Node client;
    const End& end = client.dial(server.locator);
    EXPECT_TRUE(client.run_until([&] { return !end.frames.empty(); }));
    for (std::size_t index = 0; index < count; ++index) EXPECT_TRUE(end.send(pattern(99, index)));
    return raise(SIGKILL) == 0;
  });
  const End& end = server.accept();
  ASSERT_TRUE(end.send(pattern(8, 0)));
  EXPECT_TRUE(is_error(server.failure_of(end), Status::peer_failed, "killed"));
  ASSERT_EQ(end.frames.size(), count);
  for (std::size_t index = 0; index < count; ++index) {
    EXPECT_TRUE(is_pattern(end.frames[index], index));
  }
  server.settle();
  EXPECT_FALSE(server.is_woken());
  EXPECT_FALSE(end.send(pattern(8, 0)));
}

TEST(ShmFailure, ADeathIsNoticedWhileAnotherProcessHoldsTheSocket) {
  KEEL_SKIP_WITHOUT(
      Descriptor::open([] { return static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)); }),
      "pidfd_open");
  Node server;
  // This process holds it: the child connects a socket that both have.
  const int shared = socket(AF_UNIX, SOCK_STREAM, 0);
  Child child([&] {
    const SocketName name = socket_name(server.locator);
    EXPECT_EQ(connect(shared, name.address(), name.size_bytes()), 0);
    const Descriptor file = make_segment_file(min_ring_bytes).value();
    Segment::map(file, Side::connector)->join(0);
    const Descriptor owned = Descriptor::open([&] { return shared; });
    return send_offer(owned, file) && pause() == 0;
  });
  const End& end = server.accept();
  server.settle();
  child.kill();
  EXPECT_TRUE(server.is_woken());
  EXPECT_TRUE(is_error(server.failure_of(end), Status::peer_failed));
  close(shared);
}

TEST(ShmFailure, ASenderThatWaitsForRoomLearnsOfAClose) {
  Pair pair;
  EXPECT_GT(pair.near.fill(pattern(kib, 1)), 0U);
  pair.client.settle();
  pair.far.lane->close();
  EXPECT_TRUE(is_error(pair.client.failure_of(pair.near), Status::peer_failed, "closed"));
}

TEST(ShmFailure, APeerThatGoesBeforeAcceptingIsUnreachable) {
  Node client;
  std::optional<Node> server(std::in_place);
  const End& end = client.dial(server->locator);
  server.reset();
  EXPECT_TRUE(is_error(client.failure_of(end), Status::unreachable, "before it accepted"));
}

TEST(ShmFailure, AForkedChildNeitherGetsNorClosesItsParentsLane) {
  Pair pair;
  const RawConnector connector(pair.server);
  Child child([&] {
    pair.near.lane.reset();
    pair.far.lane.reset();
    const Mapping& mapping = connector.segment.mapping;
    return !mapping.is_mapped() && msync(mapping.bytes().data(), 1, MS_ASYNC) != 0;
  });
  EXPECT_TRUE(child.succeeds());
  ASSERT_TRUE(pair.near.send(pattern(8, 1)));
  pair.server.settle();
  EXPECT_EQ(pair.far.frames.size(), 1U);
  EXPECT_FALSE(pair.far.failure);
}

}  // namespace
}  // namespace keel::detail::shm
