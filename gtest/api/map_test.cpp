// A peer's region, mapped for plain loads and stores.
#include "support/regions.hpp"

namespace keel::test {
namespace {

KEEL_REGION_SCENARIOS(MappedRegion, real_setups());

TEST_P(MappedRegion, OnlyAnAllocatedRegionOverSharedMemoryIsMapped) {
  const auto is_mapped = [this] { return transport() == "shm" && backing == Backing::allocated; };
  access(
      large_bytes,
      [&](Role& me, const Accessor& remote) {
        me.barrier();
        const Result<RemoteMemory> mapped = me.worker.map(me.peer, remote.key);
        EXPECT_EQ(mapped.status(), is_mapped() ? Status::ok : Status::unreachable);
        if (mapped) {
          EXPECT_EQ(mapped->bytes().size(), large_bytes);
          EXPECT_TRUE(is_pattern(mapped->bytes(), 1));
          fill_pattern(mapped->bytes(), 2);
        }
        me.barrier();
      },
      [&](Role& me, const OwnedRegion& own) {
        fill_pattern(own.memory, 1);
        me.barrier();
        me.barrier();
        EXPECT_TRUE(is_pattern(own.memory, is_mapped() ? 2 : 1));
      });
}

TEST_P(MappedRegion, ItTakesTheRightsAndTheRightPeer) {
  run_both([](Role& me) {
    const OwnedRegion own = expose(me, Backing::allocated, 8, Rights::read);
    EXPECT_EQ(me.worker.map(me.peer, take_key(me)).status(), Status::access_denied);
    EXPECT_EQ(me.worker.map(me.peer, own_key(me, own.region)).status(), Status::invalid_key);
    EXPECT_EQ(me.worker.map(me.peer, RemoteKey()).status(), Status::invalid_key);
    EXPECT_EQ(me.worker.map(Endpoint::none, RemoteKey()).status(), Status::invalid_argument);
  });
}

TEST_P(MappedRegion, AWorkerMapsItsOwnAndItsContextsRegions) {
  set("transports", "shm,tcp");
  run_unconnected({[](Role& me) {
    const Endpoint self = me.connect(0);
    const auto check = [&](auto& owner) {
      const Region region = *owner.allocate(100);
      const RemoteMemory mapped = *me.worker.map(self, *RemoteKey::unpack(*owner.pack_key(region)));
      fill_pattern(mapped.bytes(), 1);
      EXPECT_TRUE(is_pattern(*owner.memory(region), 1));
    };
    const Context context = *me.worker.context();
    check(context);
    check(me.worker);
  }});
}

TEST_P(MappedRegion, AMappingOutlastsItsRegionAndItsWorkerAndReachesNoOtherRegion) {
  set("transports", "shm,tcp");
  for (const std::size_t size : {std::size_t{100}, 64 * mib}) {
    run_unconnected({[](Role& me) {
                       const RemoteKey key = take_key(me);
                       me.peer = me.connect(1);
                       const RemoteMemory mapped = *me.worker.map(me.peer, key);
                       me.barrier();
                       me.barrier();
                       EXPECT_EQ(me.worker.map(me.peer, key).status(), Status::invalid_key);
                       me.worker = Worker();
                       fill_pattern(mapped.bytes().first(100), 1);
                       fill_pattern(mapped.bytes().last(100), 1);
                       me.barrier();
                     },
                     [&](Role& me) {
                       me.peer = me.connect(0);
                       const OwnedRegion first = expose(me, Backing::allocated, size);
                       me.barrier();
                       EXPECT_EQ(me.worker.deregister(first.region), Status::ok);
                       const OwnedRegion next = make_region(me, Backing::allocated, size);
                       me.barrier();
                       me.barrier();
                       EXPECT_TRUE(is_zero(next.memory.first(100)));
                       EXPECT_TRUE(is_zero(next.memory.last(100)));
                     }});
  }
}

}  // namespace
}  // namespace keel::test
