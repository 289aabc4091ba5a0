// Flushes and accesses that are cancelled or time out hold no memory, even if the target is idle.
#include "rma/mapped/host.hpp"

namespace keel::test {
namespace {

class Withdrawn : public testing::Test {
 protected:
  static constexpr int rounds = 3000;

  Status put() { return initiator.put(peer, region.key, 0, some_word()).status(); }
  Status cancel(Request request) {
    EXPECT_EQ(initiator.cancel(request), Status::ok);
    return initiator.test(request).status;
  }
  std::uint64_t requests() { return initiator.counter("requests").value(); }
  Status flush_with_owner() {
    const Request flush = initiator.flush();
    Status status = Status::pending;
    while ((status = initiator.test(flush).status) == Status::pending) {
      owner.progress();
      initiator.progress();
    }
    return status;
  }

  Bytes memory = Bytes(8);
  Worker owner = make_shm_worker();
  Worker initiator = make_shm_worker();
  Endpoint peer = connect_workers(initiator, owner);
  ExportedRegion region = export_region(owner, owner.register_memory(memory).value());
};

TEST_F(Withdrawn, FlushesThatAreCancelledOrTimeOutDoNotPileUp) {
  ASSERT_EQ(put(), Status::ok);
  for (int round = 0; round < rounds; ++round) {
    ASSERT_EQ(cancel(round % 2 == 0 ? initiator.flush(peer) : initiator.flush()),
              Status::cancelled);
    const Request late = initiator.flush({}, {.at = initiator.now()});
    ASSERT_EQ(initiator.wait(late).status, Status::timed_out);
  }
  EXPECT_EQ(requests(), 1U) << "one flush packet awaits its answer";
  ASSERT_EQ(owner.deregister(region.region), Status::ok);
  EXPECT_EQ(flush_with_owner(), Status::invalid_key);
  EXPECT_EQ(requests(), 0U);
}

TEST_F(Withdrawn, NorDoFlushesAndAccessesBehindAFence) {
  const ExportedRegion mapped = export_region(owner, 8);
  const Bytes data = pattern(8, 2);
  ASSERT_EQ(put(), Status::ok);
  for (int round = 0; round < rounds; ++round) {
    ASSERT_EQ(initiator.fence(peer), Status::ok);
    const Request held = initiator.put(peer, mapped.key, 0, data);
    ASSERT_EQ(cancel(initiator.flush(peer)), Status::cancelled);
    ASSERT_EQ(cancel(held), Status::cancelled);
  }
  EXPECT_EQ(requests(), 1U);
  EXPECT_EQ(flush_with_owner(), Status::ok);
  EXPECT_TRUE(is_zero(mapped.memory));
}

TEST_F(Withdrawn, AnotherFlushStillWaitsForTheTarget) {
  ASSERT_EQ(put(), Status::ok);
  const Request first = initiator.flush(peer);
  const Request second = initiator.flush(peer);
  const Request third = initiator.flush(peer);
  EXPECT_EQ(cancel(first), Status::cancelled);
  EXPECT_EQ(cancel(second), Status::cancelled);
  initiator.progress();
  EXPECT_EQ(initiator.test(third).status, Status::pending);
  EXPECT_EQ(flush_with_owner(), Status::ok);
  EXPECT_EQ(initiator.test(third).status, Status::ok);
  EXPECT_TRUE(is_pattern(memory, 1));
}

}  // namespace
}  // namespace keel::test
