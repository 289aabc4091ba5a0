// A fork harms neither parent nor child on a kernel that does not copy pinned pages.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "transports/ib/faults/flow.hpp"

namespace keel::test {
namespace {

bool child_has(ConstBytes memory) {
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(memory.data()) % getpagesize();
  const pid_t child = fork();
  if (child == 0) {
    _exit(msync(const_cast<std::byte*>(memory.data() - offset), offset + memory.size(), MS_ASYNC));
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

class IbFork : public IbModelRig {
 protected:
  void SetUp() override {
    IbModelRig::SetUp();
    if (IsSkipped()) return;
    model->reset();  // looking for a NIC has registered memory
    model->set_behaviour({.copy_on_fork = false});
  }
};

TEST_F(IbFork, TheProgramsMemoryIsCopiedAndStaysWithTheChild) {
  const Link link = connect_new_sides();
  const auto [near, far] = link;
  const MutableBytes source = near.side->keep(pattern(mib, 1));
  const MutableBytes target = far.side->keep(blank(mib));
  (void)near->register_memory(source).value();
  const RemoteKey key = far.side->open(target);
  near.side->watch(near->put(near.endpoint, key, 0, source));
  near.side->watch(near->send(near.endpoint, 1, source));
  EXPECT_EQ(await(near, near->flush(near.endpoint)), Status::ok);
  EXPECT_TRUE(is_pattern(target, 1));
  EXPECT_TRUE(child_has(source) && child_has(target));
  expect_working(*this, link);
  EXPECT_EQ(near.side->count("ib_registrations") + far.side->count("ib_registrations"), 0U);
}

TEST_F(IbFork, AllocatedRegionsKeepZeroCopyAndNeverReachAChild) {
  const auto [near, far] = connect_new_sides();
  const MutableBytes source = near->memory(near->allocate(mib).value()).value();
  std::ranges::copy(pattern(mib, 1), source.begin());
  const Region region = far->allocate(mib).value();
  const MutableBytes target = far->memory(region).value();
  const RemoteKey key = far.side->key_of(region);
  far.side->is_driven = false;
  near.side->watch(near->put(near.endpoint, key, 0, source));
  EXPECT_EQ(await(near, near->flush(near.endpoint)), Status::ok);
  EXPECT_TRUE(is_pattern(target, 1));
  EXPECT_EQ(near.side->count("ib_registrations"), 1U);
  EXPECT_EQ(far->deregister(region), Status::ok);
  EXPECT_FALSE(child_has(source));
  EXPECT_FALSE(child_has(target));
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment
TEST_F(IbFork, TheUserMayTradeTheChildsPagesForZeroCopy) {
  setenv("RDMAV_FORK_SAFE", "1", 1);
  const auto [near, far] = connect_new_sides();
  unsetenv("RDMAV_FORK_SAFE");
  void* const pages =
      mmap(nullptr, mib, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const MutableBytes memory(static_cast<std::byte*>(pages), mib);
  const Region region = far->register_memory(memory).value();
  (void)far.side->key_of(region);
  EXPECT_FALSE(child_has(memory));
  EXPECT_EQ(far->deregister(region), Status::ok);
  EXPECT_TRUE(child_has(memory));
  munmap(pages, mib);
}

TEST_F(IbFork, ThatTradeDoesNotHandAnAllocatedRegionToAChild) {
  setenv("RDMAV_FORK_SAFE", "1", 1);
  const auto [near, far] = connect_new_sides();
  unsetenv("RDMAV_FORK_SAFE");
  const Region region = far->allocate(mib).value();
  const MutableBytes memory = far->memory(region).value();
  (void)far.side->key_of(region);
  EXPECT_EQ(far->deregister(region), Status::ok);
  EXPECT_FALSE(child_has(memory));
}
// NOLINTEND(concurrency-mt-unsafe)

TEST_F(IbFork, VerbsAreNotUsedOnceItIsTooLateToProtectTheQueues) {
  model->set_behaviour({});
  (void)connect_new_sides();  // it stands for another library, which has registered memory
  model->set_behaviour({.copy_on_fork = false});
  Side& client = add_side();
  const EndpointInfo info = try_connect(client, add_side()).near.info();
  EXPECT_EQ(info.transport, "tcp");
  EXPECT_NE(info.transport_reason.find("RDMAV_FORK_SAFE"), std::string::npos);
}

}  // namespace
}  // namespace keel::test
