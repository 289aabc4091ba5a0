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

// Even an empty region takes a unit, so that its offset is its own.
std::size_t whole_units(std::size_t size_bytes, std::size_t unit_bytes) {
  return (std::max<std::size_t>(size_bytes, 1) + unit_bytes - 1) / unit_bytes * unit_bytes;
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
  if (mbind(memory.data(), memory.size(), MPOL_BIND, nodes->maskp, nodes->size + 1, 0) != 0) {
    return system_error(fmt::format("cannot place memory on NUMA node {}", node), errno);
  }
  return std::nullopt;
}

}  // namespace

Placement Placement::of(std::size_t size_bytes, std::optional<int> numa_node) noexcept {
  const auto page_bytes = static_cast<std::size_t>(getpagesize());
  return {size_bytes >= huge_page_bytes ? huge_page_bytes : page_bytes, numa_node};
}

bool Arena::needs_its_own(std::size_t size_bytes) noexcept { return size_bytes >= own_arena_bytes; }

Result<std::shared_ptr<Arena>> Arena::create_for(std::size_t size_bytes,
                                                 const Placement& placement) {
  const std::size_t least_bytes = whole_units(size_bytes, huge_page_bytes);
  const bool is_common = !needs_its_own(size_bytes);
  // The pool of huge pages takes no notice of a node until it is too late to fail.
  if (!is_common && !placement.numa_node) {
    // Taking the pages now turns an empty pool into an error here, and not a SIGBUS later.
    auto file = SharedFile::create(least_bytes, Pages::huge);
    if (file && fallocate(file->descriptor.get(), 0, 0, static_cast<off_t>(least_bytes)) == 0) {
      return std::make_shared<Arena>(std::move(file).value(), Pages::huge, huge_page_bytes);
    }
  }
  auto file = SharedFile::create(is_common ? common_arena_bytes : least_bytes, Pages::normal);
  if (!file && is_common) file = SharedFile::create(least_bytes, Pages::normal);  // under a ulimit
  if (!file) return file.error();
  const MutableBytes all = file->mapping.bytes();
  if (placement.numa_node) {
    if (auto error = place_on_node(all, *placement.numa_node)) return *error;
  }
  // Only a hint: the system decides whether shared memory gets transparent huge pages.
  if (placement.unit_bytes == huge_page_bytes) madvise(all.data(), all.size(), MADV_HUGEPAGE);
  return std::make_shared<Arena>(std::move(file).value(), Pages::normal, placement.unit_bytes);
}

std::optional<MutableBytes> Arena::cut(std::size_t size_bytes) {
  const MutableBytes rest = file_.mapping.bytes().subspan(used_bytes_);
  if (whole_units(size_bytes, unit_bytes_) > rest.size()) return std::nullopt;
  used_bytes_ += whole_units(size_bytes, unit_bytes_);
  return rest.first(size_bytes);
}

// Reserved huge pages stay until the last mapping has gone: a late store could not get another.
void Arena::release(MutableBytes memory) const {
  if (pages_ == Pages::huge) return;
  fallocate(file_.descriptor.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(offset_of(memory)),
            static_cast<off_t>(whole_units(memory.size(), unit_bytes_)));
}

}  // namespace keel::detail
