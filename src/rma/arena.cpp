// Sizes arenas, and places and frees their pages.
#include "rma/arena.hpp"

#include <fcntl.h>
#include <numa.h>
#include <numaif.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"

namespace keel::detail {
namespace {

constexpr std::size_t common_arena_bytes = std::size_t{1} << 30;
constexpr std::size_t own_arena_bytes = std::size_t{64} << 20;
constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

std::size_t round_up(std::size_t size_bytes, std::size_t unit_bytes) {
  return (size_bytes + unit_bytes - 1) / unit_bytes * unit_bytes;
}

std::size_t whole_pages(std::size_t size_bytes) {
  return round_up(std::max<std::size_t>(size_bytes, 1), static_cast<std::size_t>(getpagesize()));
}

}  // namespace

bool Arena::needs_its_own(std::size_t size_bytes) noexcept { return size_bytes >= own_arena_bytes; }

Result<std::shared_ptr<Arena>> Arena::create_for(std::size_t size_bytes, bool may_use_huge_pages) {
  const std::size_t least_bytes = round_up(std::max<std::size_t>(size_bytes, 1), huge_page_bytes);
  const bool is_common = !needs_its_own(size_bytes);
  if (!is_common && may_use_huge_pages) {
    // Taking the pages now turns an empty pool into an error here, and not a SIGBUS later.
    auto file = SharedFile::create(least_bytes, Pages::huge);
    if (file && fallocate(file->descriptor.get(), 0, 0, static_cast<off_t>(least_bytes)) == 0) {
      return std::make_shared<Arena>(std::move(file).value(), Pages::huge);
    }
  }
  auto file = SharedFile::create(is_common ? common_arena_bytes : least_bytes, Pages::normal);
  if (!file && is_common) file = SharedFile::create(least_bytes, Pages::normal);  // under a ulimit
  if (!file) return file.error();
  return std::make_shared<Arena>(std::move(file).value(), Pages::normal);
}

std::optional<MutableBytes> Arena::cut(std::size_t size_bytes) {
  const MutableBytes all = file_.mapping.bytes();
  const bool is_large = size_bytes >= huge_page_bytes;
  const std::size_t start = is_large ? round_up(used_bytes_, huge_page_bytes) : used_bytes_;
  if (whole_pages(size_bytes) > all.size() - start) return std::nullopt;
  used_bytes_ = start + whole_pages(size_bytes);
  // Only a hint: the system decides whether shared memory gets transparent huge pages.
  if (is_large) madvise(all.data() + start, whole_pages(size_bytes), MADV_HUGEPAGE);
  return all.subspan(start, size_bytes);
}

// Reserved huge pages stay until the last mapping has gone: a late store could not get another.
void Arena::release(MutableBytes memory) const {
  if (pages_ == Pages::huge) return;
  fallocate(file_.descriptor.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(offset_of(memory)), static_cast<off_t>(whole_pages(memory.size())));
}

std::optional<Error> place_on_node(MutableBytes memory, int node) {
  const int last_node = numa_available() < 0 ? 0 : numa_max_node();
  if (node < 0 || node > last_node) {
    return make_error(Status::invalid_argument, "there is no NUMA node {}; the last is {}", node,
                      last_node);
  }
  if (numa_available() < 0) return std::nullopt;  // all memory is on the one node
  const std::unique_ptr<bitmask, void (*)(bitmask*)> nodes(numa_allocate_nodemask(),
                                                           numa_bitmask_free);
  numa_bitmask_setbit(nodes.get(), static_cast<unsigned>(node));
  if (mbind(memory.data(), whole_pages(memory.size()), MPOL_BIND, nodes->maskp, nodes->size + 1,
            0) != 0) {
    return system_error(fmt::format("cannot place memory on NUMA node {}", node), errno);
  }
  return std::nullopt;
}

}  // namespace keel::detail
