// A mapped put has its own copy loop, and reaches its region through views of the arena, which are
// remapped as needed. These tests cover both.
#include <thread>

#include "mem/key.hpp"
#include "rma/mapped/host.hpp"

namespace keel::test {
namespace {

class GuardedCopy : public testing::Test {
 protected:
  Worker owner = make_shm_worker();
  Worker initiator = make_shm_worker();
  Endpoint peer = connect_workers(initiator, owner);
};

TEST_F(GuardedCopy, EverySizeAndAlignmentArrivesExactly) {
  const ExportedRegion region = export_region(owner, 256 * kib);
  const Bytes source = pattern(200 * kib, 1);
  std::vector<std::size_t> sizes{64 * kib - 1, 64 * kib, 64 * kib + 79, 128 * kib + 145};
  for (std::size_t size = 0; size < 700; ++size) sizes.push_back(size);
  for (const std::size_t size : sizes) {
    for (const std::size_t offset : {64, 65, 80, 127}) {
      const MutableBytes around = region.memory.first(offset + size + 200);
      std::memset(around.data(), 0, around.size());
      const ConstBytes data = ConstBytes(source).subspan(size % 7, size);
      ASSERT_EQ(initiator.put(peer, region.key, offset, data).status(), Status::ok);
      ASSERT_EQ(std::memcmp(&around[offset], data.data(), size), 0) << size << " at " << offset;
      ASSERT_TRUE(is_zero(around.first(offset)) && is_zero(around.subspan(offset + size)));
    }
  }
}

TEST_F(GuardedCopy, RegionsAllOverAnArenaAreFoundInAnyOrderWhileOthersGo) {
  constexpr std::size_t count = 600;
  std::vector<ExportedRegion> regions;
  for (std::size_t index = 0; index < count; ++index) {
    regions.push_back(export_region(owner, 8 + index * 7919 % mib));
  }
  for (std::size_t turn = 0; turn + 5 < count; ++turn) {
    const ExportedRegion& data = regions[turn * 271 % count];
    const ExportedRegion& flag = regions[(turn + 1 + turn % 5) * 271 % count];
    const std::size_t offset = data.memory.size() - 8;
    const std::uint64_t signals = word_at(flag.memory);
    const Request put = initiator.put(peer, data.key, offset, some_word(), signal_at(0, &flag.key));
    ASSERT_EQ(put.status(), Status::ok);
    ASSERT_TRUE(is_pattern(data.memory.last(8), 1));
    ASSERT_EQ(word_at(flag.memory), signals + 1);
    ASSERT_EQ(owner.deregister(data.region), Status::ok);
    ASSERT_EQ(initiator.put(peer, data.key, 0, some_word()).status(), Status::invalid_key);
  }
}

TEST_F(GuardedCopy, EachThreadThatTakesTheWorkerOverStoresDirectly) {
  const ExportedRegion region = export_region(owner, 8);
  const auto add = [&] {
    EXPECT_EQ(initiator.atomic(peer, region.key, 0, add_one).status(), Status::ok);
  };
  for (int round = 0; round < 3; ++round) {
    add();
    std::thread(add).join();
    std::thread(add).join();
  }
  EXPECT_EQ(word_at(region.memory), 9U);
}

TEST_F(GuardedCopy, AFileWithTheArenasInodeOnAnotherDeviceIsNotMapped) {
  const ExportedRegion region = export_region(owner, 8);
  detail::KeyFields fields = detail::KeyAccess::fields(region.key);
  ++fields.arena.device;
  const RemoteKey key = RemoteKey::unpack(detail::pack_key(fields)).value();
  EXPECT_EQ(initiator.put(peer, key, 0, some_word()).status(), Status::ok);
  EXPECT_TRUE(is_zero(region.memory)) << "it must go by packets";
  EXPECT_EQ(owner.wait_until([&] { return is_pattern(region.memory, 1); }, wait_limit), Status::ok);
}

}  // namespace
}  // namespace keel::test
