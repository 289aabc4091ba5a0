// A message of more than 4 GiB, whose buffers are mostly the same few pages mapped over and over.
#include <sys/mman.h>
#include <unistd.h>

#include "support/scenario.hpp"

namespace keel::test {
namespace {

// Not a power of two, so that an offset that wraps at 32 bits lands on other bytes.
constexpr std::size_t tile_bytes = 3 * mib;
constexpr std::size_t tile_count = 4096 * mib / tile_bytes + 2;

// The first and the last tile have memory of their own, and those between share one.
class TiledMemory {
 public:
  TiledMemory()
      : start_(static_cast<std::byte*>(mmap(nullptr, tile_count * tile_bytes, PROT_NONE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
    const int file = memfd_create("tiles", MFD_CLOEXEC);
    bool is_mapped = start_ != MAP_FAILED && ftruncate(file, 3 * tile_bytes) == 0;
    for (std::size_t index = 0; is_mapped && index < tile_count; ++index) {
      const auto offset = static_cast<off_t>(kind_of(index) * tile_bytes);
      is_mapped = mmap(tile(index).data(), tile_bytes, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, offset) != MAP_FAILED;
    }
    close(file);
    if (!is_mapped) throw std::runtime_error("the tiles could not be mapped");
  }
  TiledMemory(const TiledMemory&) = delete;
  TiledMemory& operator=(const TiledMemory&) = delete;
  ~TiledMemory() { munmap(start_, tile_count * tile_bytes); }

  static std::size_t kind_of(std::size_t index) {
    return index == tile_count - 1 ? 2 : std::min<std::size_t>(index, 1);
  }
  [[nodiscard]] MutableBytes all() const { return {start_, tile_count * tile_bytes}; }
  [[nodiscard]] MutableBytes tile(std::size_t index) const {
    return all().subspan(index * tile_bytes, tile_bytes);
  }

 private:
  std::byte* start_;
};

std::vector<TestSetup> each_way_once() {
  std::vector<TestSetup> setups = every_data_path();
  std::erase_if(setups, [](const TestSetup& setup) {
    return !setup.name.ends_with("_processes") || setup.name == "shm_processes";
  });
  return setups;
}

KEEL_SCENARIOS(Huge, each_way_once());

TEST_P(Huge, MoreThanFourGibibytesArriveInOneMessage) {
  const std::vector<std::size_t> distinct_tiles{0, 1, tile_count - 1};
  const Duration limit = 3 * wait_limit;
  run(
      [&](Role& me) {
        const TiledMemory data;
        for (const std::size_t index : distinct_tiles) {
          const Bytes content = pattern(tile_bytes, index);
          std::copy(content.begin(), content.end(), data.tile(index).begin());
        }
        EXPECT_EQ(me.worker.wait(me.worker.send(me.peer, 1, data.all()), limit).status, Status::ok);
        me.exchange_messages();
      },
      [&](Role& me) {
        const TiledMemory into;
        EXPECT_GT(into.all().size(), 4096 * mib);
        EXPECT_EQ(me.arrival({.tag = 1}).length, into.all().size());
        const Completion done = me.worker.wait(me.worker.receive({.tag = 1}, into.all()), limit);
        EXPECT_EQ(done.status, Status::ok);
        EXPECT_EQ(done.message.length, into.all().size());
        for (const std::size_t index : distinct_tiles) {
          EXPECT_TRUE(is_pattern(into.tile(index), index)) << "tile " << index;
        }
        me.exchange_messages();
      });
}

}  // namespace
}  // namespace keel::test
