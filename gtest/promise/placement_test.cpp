// A region that is allocated at a given address.
#include <sys/mman.h>
#include <unistd.h>

#include "promise/workers.hpp"
#include "support/regions.hpp"

namespace keel::test {
namespace {

class AtAnAddress : public Workers {
 protected:
  AtAnAddress() {
    void* start =
        mmap(nullptr, 8 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pages = {static_cast<std::byte*>(start), 8 * page};
    fill_pattern(pages, 1);
  }
  // A test may leave the middle to others.
  ~AtAnAddress() override {
    munmap(pages.data(), page);
    munmap(pages.last(page).data(), page);
  }

  const std::size_t page = static_cast<std::size_t>(getpagesize());
  MutableBytes pages;
};
KEEL_ON_EACH_TRANSPORT(AtAnAddress);

TEST_P(AtAnAddress, ItReplacesOnlyItsOwnPagesAndServesPeers) {
  const Context context = make_context();
  Worker& server = add_worker_to(context);
  Worker& client = add_worker();
  const Endpoint peer = connect_pair(client, server).first;
  const auto check = [&](auto& owner, std::size_t first_page) {
    const MutableBytes place = pages.subspan(first_page * page, page + 1);
    const Region region = *owner.allocate(place.size(), {.address = place.data(), .replace = true});
    EXPECT_EQ(owner.memory(region)->data(), place.data());
    EXPECT_TRUE(is_zero(place));
    const RemoteKey key = *RemoteKey::unpack(*owner.pack_key(region));
    const Bytes data = pattern(place.size(), 2);
    const Request put = client.put(peer, key, 0, data);
    EXPECT_EQ(status(client, client.flush(peer)), Status::ok);
    EXPECT_EQ(status(client, put), Status::ok);
    EXPECT_TRUE(is_pattern(place, 2));
  };
  check(server, 1);
  check(context, 4);
  const Bytes before = pattern(pages.size(), 1);
  for (const std::size_t index : {0, 3, 6, 7})
    EXPECT_EQ(std::memcmp(&pages[index * page], &before[index * page], page), 0) << index;
}

TEST_P(AtAnAddress, AnAddressThatIsInUseOrMisalignedIsRefused) {
  Worker& worker = add_worker();
  EXPECT_TRUE(is_error(worker.allocate(page, {.address = &pages[page]}).error(),
                       Status::invalid_argument, "in use"));
  EXPECT_TRUE(
      is_error(worker.allocate(page, {.address = &pages[page + 8], .replace = true}).error(),
               Status::invalid_argument, "aligned"));
  EXPECT_TRUE(is_pattern(pages, 1));
  EXPECT_EQ(count(worker, "regions"), 0U);
}

// The kernel fills a gap from its top, so Keel's own first mapping tends to land on the address.
TEST_P(AtAnAddress, AGapServesAgainAndAgain) {
  constexpr std::size_t size = 40 * mib;  // no other gap is as large
  Worker& worker = add_worker();
  EXPECT_EQ(worker.deregister(*worker.allocate(1)), Status::ok);  // the worker's own files are made
  void* gap = mmap(nullptr, size + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  munmap(gap, size + page);
  for (const bool replace : {false, true, false}) {
    const Result<Region> region = worker.allocate(size, {.address = gap, .replace = replace});
    ASSERT_TRUE(region.ok()) << region.error().message;
    const MutableBytes memory = *worker.memory(*region);
    EXPECT_EQ(memory.data(), gap);
    EXPECT_EQ(std::exchange(memory.back(), std::byte{1}), std::byte{0});
    EXPECT_EQ(worker.deregister(*region), Status::ok);
  }
}

}  // namespace
}  // namespace keel::test
