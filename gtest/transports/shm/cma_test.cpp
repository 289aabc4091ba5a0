// A CMA read returns the peer's bytes, or the true reason why it cannot.
#include <sys/uio.h>

#include "transports/shm/rig.hpp"

namespace keel::detail::shm {
namespace {

std::uint64_t address_of(const Bytes& bytes) {
  return reinterpret_cast<std::uintptr_t>(bytes.data());
}

ReadResult read_into(const End& end, std::uint64_t address, MutableBytes into) {
  return end.lane->read(address, {&into, 1});
}

class ShmCma : public testing::Test {
 protected:
  void SetUp() override {
    Child child([] { return pause() == 0; });
    const iovec piece{target.data(), 1};
    KEEL_SKIP_WITHOUT(process_vm_readv(child.pid(), &piece, 1, &piece, 1, 0) == 1,
                      "process_vm_readv");
  }

  Bytes source = pattern(100 * kib, 1);
  Bytes target = test::blank(source.size());
};

TEST_F(ShmCma, ReadsIntoScatteredPiecesWithinOneProcess) {
  const Pair pair;
  for (const End* end : {&pair.near, &pair.far}) {
    test::Scattered pieces(target, 64);
    ASSERT_TRUE(end->lane->can_read());
    EXPECT_EQ(end->lane->read(address_of(source), pieces.to_receive()), ReadResult::done);
    EXPECT_EQ(pieces.content(), source);
    EXPECT_TRUE(pieces.gaps_are_blank());
  }
}

TEST_F(ShmCma, ReadsAnotherProcessUntilItDies) {
  Node server;
  Child child([&] {
    std::memcpy(source.data(), pattern(source.size(), 2).data(), source.size());
    Node client;
    client.connect(server.locator);
    return pause() == 0;
  });
  const End& end = server.accept();
  EXPECT_EQ(read_into(end, address_of(source), target), ReadResult::done);
  EXPECT_TRUE(is_pattern(target, 2));
  child.kill();
  EXPECT_EQ(read_into(end, address_of(source), target), ReadResult::revoked);
  EXPECT_TRUE(is_error(server.failure_of(end), Status::peer_failed));
}

TEST_F(ShmCma, ACloseRevokesAtOnce) {
  const Pair pair;
  pair.near.lane->close();
  EXPECT_EQ(read_into(pair.far, address_of(source), target), ReadResult::revoked);
  EXPECT_TRUE(is_error(pair.server.failure_of(pair.far), Status::peer_failed));
}

TEST_F(ShmCma, ABadAddressRefusesOnlyThatRead) {
  const Pair pair;
  for (const std::uint64_t address : {std::uint64_t{0}, ~std::uint64_t{0}}) {
    EXPECT_EQ(read_into(pair.far, address, target), ReadResult::refused);
  }
  EXPECT_TRUE(pair.far.lane->can_read());
  EXPECT_EQ(read_into(pair.far, address_of(source), target), ReadResult::done);
}

TEST_F(ShmCma, AProcessWithoutTheCookieIsNotThePeer) {
  Node server;
  const RawConnector connector(server);
  const End& end = server.accept();
  const Bytes zeros(16);
  connector.segment.outgoing.control().address = address_of(zeros);
  EXPECT_EQ(read_into(end, address_of(source), target), ReadResult::refused);
  EXPECT_FALSE(end.lane->can_read());
}

TEST_F(ShmCma, AKernelThatForbidsItLeavesTheLaneWorking) {
  KEEL_SKIP_WITHOUT(geteuid() == 0, "root");
  Child reader([&] {
    EXPECT_EQ(setuid(1234), 0);  // root may read any process
    Node server;
    const Child guarded([&] {
      prctl(PR_SET_DUMPABLE, 0);
      Node client;
      return client.connect(server.locator).send(pattern(8, 1)) && pause() == 0;
    });
    const End& end = server.accept();
    EXPECT_EQ(read_into(end, address_of(source), target), ReadResult::refused);
    EXPECT_FALSE(end.lane->can_read());
    return server.run_until([&] { return !end.frames.empty(); }) && !end.failure;
  });
  EXPECT_TRUE(reader.succeeds());
}

TEST_F(ShmCma, TheSettingOfEitherSideTurnsItOffForBoth) {
  const Pair pair({}, {{"shm_cross_memory", "never"}});
  for (const End* end : {&pair.near, &pair.far}) {
    EXPECT_FALSE(end->lane->can_read());
    EXPECT_EQ(read_into(*end, address_of(source), target), ReadResult::refused);
  }
  EXPECT_TRUE(test::is_blank(target));
}

}  // namespace
}  // namespace keel::detail::shm
