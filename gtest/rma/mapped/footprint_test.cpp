// Neither `mlockall` nor a core dump fills the sparse files that workers share.
#include <sys/prctl.h>
#include <unistd.h>

#include "rma/mapped/host.hpp"

namespace keel::test {
namespace {

constexpr uid_t ordinary_user = 1234;

std::size_t resident_shared_bytes() {
  std::size_t bytes = 0;
  for (const SharedMapping& mapping : shared_mappings("keel-")) bytes += mapping.resident_bytes;
  return bytes;
}

// An owner and an initiator, which has mapped a small region.
struct OwnerAndInitiator {
  OwnerAndInitiator() { touch(flag); }

  void touch(const ExportedRegion& region) {
    EXPECT_EQ(initiator.put(peer, region.key, 0, some_word()).status(), Status::ok);
    EXPECT_TRUE(is_pattern(region.memory.first(8), 1)) << "the put was not mapped";
  }
  void churn(std::size_t size_bytes, int count) {
    for (int index = 0; index < count; ++index) {
      const ExportedRegion region = export_region(owner, size_bytes);
      touch(region);
      EXPECT_EQ(owner.deregister(region.region), Status::ok);
    }
  }

  Worker owner = make_shm_worker();
  Worker initiator = make_shm_worker();
  Endpoint peer = connect_workers(initiator, owner);
  ExportedRegion flag = export_region(owner, 4 * kib);
};

TEST(CoreDump, ItLeavesOutEveryMappingOfArenasTablesAndRings) {
  OwnerAndInitiator both;
  both.churn(mib, 8);
  both.touch(export_region(both.owner, 64 * mib));
  const std::vector<SharedMapping> mappings = shared_mappings("keel-");
  EXPECT_GE(mappings.size(), 8U);
  for (const SharedMapping& mapping : mappings) {
    EXPECT_NE(mapping.flags.find(" dd "), std::string::npos) << mapping.flags;
    EXPECT_NE(mapping.flags.find(" dc "), std::string::npos) << mapping.flags;
  }
}

class LockedMemory : public testing::Test {
 protected:
  void SetUp() override {
    if (is_sanitized) GTEST_SKIP() << "the sanitizers turn mlockall into nothing";
    KEEL_SKIP_WITHOUT(geteuid() == 0, "root");
  }
};

TEST_F(LockedMemory, AfterMlockallOnlyTheOwnersRegionsAreFilled) {
  Child([] {
    must(mlockall(MCL_CURRENT | MCL_FUTURE) == 0, "mlockall");
    OwnerAndInitiator both;
    EXPECT_LT(resident_shared_bytes(), 256 * kib);
    both.touch(export_region(both.owner, mib));
    EXPECT_GE(owned_bytes(), mib);
    both.churn(mib, 20);
    EXPECT_LT(owned_bytes(), mib + 256 * kib);
  }).join();
}

TEST_F(LockedMemory, ALateMlockallFillsNeitherUnusedNorFreedParts) {
  Child([] {
    OwnerAndInitiator both;
    both.churn(mib, 100);
    both.churn(3 * mib, 50);
    must(mlockall(MCL_CURRENT | MCL_FUTURE) == 0, "mlockall");
    EXPECT_LT(owned_bytes(), 8 * mib);
    std::size_t ring_bytes = 0;
    for (const SharedMapping& ring : shared_mappings("keel-lane"))
      ring_bytes += ring.resident_bytes;
    EXPECT_LE(ring_bytes, 4 * 256 * kib);
    both.churn(mib, 40);
    EXPECT_LT(owned_bytes(), 8 * mib);
  }).join();
}

TEST_F(LockedMemory, AnOrdinaryUsersLimitDoesNotStopMappedAccess) {
  Child([] {
    const LoweredLimit limit(RLIMIT_MEMLOCK, 4 * mib);
    must(setuid(ordinary_user) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0, "setuid");
    must(mlockall(MCL_FUTURE) == 0, "mlockall");
    OwnerAndInitiator both;
    both.churn(64 * kib, 200);
    both.touch(export_region(both.owner, 32 * mib));
    both.touch(export_region(both.owner, 128 * mib));
    EXPECT_LT(owned_bytes(), 8 * mib);
  }).join();
}

}  // namespace
}  // namespace keel::test
