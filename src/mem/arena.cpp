// Sizes arenas, and places and frees their pages.
#include "mem/arena.hpp"

#include <fcntl.h>
#include <numa.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"

namespace keel::detail {
namespace {

constexpr std::size_t common_arena_bytes = std::size_t{1} << 30;
constexpr std::size_t own_arena_bytes = std::size_t{64} << 20;
constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;
constexpr std::size_t stretch_bytes = huge_page_bytes;
constexpr std::size_t growth_bytes = std::size_t{256} << 10;

// No region gets the last page of a mapping that can still grow. That page thus keeps the
// attributes that new pages must inherit.
std::size_t mapped_bytes_for(std::size_t used_bytes, std::size_t file_bytes) {
  return std::min(whole_units(used_bytes + 1, growth_bytes), file_bytes);
}

std::optional<Error> place_on_node(MutableBytes memory, int node) {
  const int last_node = numa_available() < 0 ? 0 : numa_max_node();
  if (node < 0 || node > last_node) {
    return make_error(Status::invalid_argument, "there is no NUMA node {}; the last is {}", node,
                      last_node);
  }
  if (numa_available() < 0) return std::nullopt;  // all memory is on the one node
  if (!set_numa_node(memory, static_cast<unsigned>(node), NumaPolicy::bound)) {
    const int code = errno;
    return system_error(fmt::format("cannot place memory on NUMA node {}", node), code);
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
  // The kernel applies a NUMA policy to reserved huge pages only at a fault, too late for an error.
  if (!is_common && !placement.numa_node) {
    // Taking the pages now turns an empty pool into an error here, and not a SIGBUS later.
    auto file = SharedFile::create(least_bytes, Pages::huge, least_bytes);
    if (file && fallocate(file->descriptor.get(), 0, 0, static_cast<off_t>(least_bytes)) == 0) {
      return std::make_shared<Arena>(std::move(file).value(), Pages::huge, huge_page_bytes, false);
    }
  }
  const auto create_least = [&] {
    return SharedFile::create(least_bytes, Pages::normal, least_bytes);
  };
  // Twice the file's size is mapped for a moment, to find addresses that it can grow into.
  auto file = is_common
                  ? SharedFile::create(common_arena_bytes, Pages::normal, 2 * common_arena_bytes)
                  : create_least();
  if (!file && is_common) file = create_least();  // under a ulimit
  if (!file) return file.error();
  const MutableBytes all = file->mapping.bytes();
  if (placement.numa_node) {
    if (auto error = place_on_node(all, *placement.numa_node)) return *error;
  }
  // Only a hint: the system decides whether shared memory gets transparent huge pages.
  if (placement.unit_bytes == huge_page_bytes) madvise(all.data(), all.size(), MADV_HUGEPAGE);
  if (all.size() > file->size_bytes) {
    file->mapping.shrink_with_room(mapped_bytes_for(size_bytes + placement.unit_bytes, all.size()));
  }
  return std::make_shared<Arena>(std::move(file).value(), Pages::normal, placement.unit_bytes,
                                 is_common);
}

// Peers map whole units of the file, but this process maps no page beyond the region.
Result<std::shared_ptr<Arena>> Arena::create_at(std::size_t size_bytes,
                                                const AllocateOptions& options) {
  const auto page_bytes = static_cast<std::size_t>(getpagesize());
  auto file = SharedFile::create(whole_units(size_bytes, huge_page_bytes), Pages::normal,
                                 whole_units(size_bytes, page_bytes));
  if (!file) return file.error();
  auto arena = std::make_shared<Arena>(std::move(file).value(), Pages::normal, page_bytes, false);
  Mapping& mapping = arena->file_.mapping;
  if (options.numa_node) {
    if (auto error = place_on_node(mapping.bytes(), *options.numa_node)) return *error;
  }
  if (auto error = mapping.move_to(options.address, options.replace)) return *error;
  return arena;
}

Arena::Arena(SharedFile file, Pages pages, std::size_t unit_bytes, bool is_common)
    : file_(std::move(file)),
      pages_(pages),
      unit_bytes_(unit_bytes),
      is_common_(is_common),
      region_counts_(std::min(file_.size_bytes, common_arena_bytes) / stretch_bytes) {}

std::optional<MutableBytes> Arena::cut(std::size_t size_bytes) noexcept {
  const std::size_t taken_bytes = whole_units(size_bytes, unit_bytes_);
  if (taken_bytes > file_.size_bytes - used_bytes_) return std::nullopt;
  const std::size_t end = used_bytes_ + taken_bytes;
  if (is_common_ && !file_.mapping.grow_in_place(mapped_bytes_for(end, file_.size_bytes)))
    return std::nullopt;
  const MutableBytes taken = file_.mapping.bytes().subspan(used_bytes_, taken_bytes);
  if (is_common_) {
    for (std::size_t index = used_bytes_ / stretch_bytes; index * stretch_bytes < end; ++index) {
      ++region_counts_[index];
    }
  }
  used_bytes_ = end;
  // The program has called `mlockall`. Beyond RLIMIT_MEMLOCK, the region works unlocked.
  if (locks_regions_) mlock(taken.data(), taken.size());
  return taken.first(size_bytes);
}

bool Arena::free_region(MutableBytes memory) noexcept {
  const std::size_t offset = offset_of(memory);
  const std::size_t end = offset + whole_units(memory.size(), unit_bytes_);
  punch(offset, end - offset);
  bool has_released = false;
  for (std::size_t index = offset / stretch_bytes; index * stretch_bytes < end; ++index) {
    if (--region_counts_[index] > 0 || (index + 1) * stretch_bytes > used_bytes_) continue;
    const MutableBytes stretch =
        file_.mapping.bytes().subspan(index * stretch_bytes, stretch_bytes);
    unlock_pages(stretch);
    mprotect(stretch.data(), stretch.size(), PROT_NONE);
    punch(index * stretch_bytes, stretch_bytes);  // `mlockall` may have filled its older holes
    has_released = true;
  }
  return has_released;
}

// Reserved huge pages stay until the last mapping has gone: a late read could not get another.
void Arena::punch(std::size_t offset, std::size_t size_bytes) const noexcept {
  if (pages_ == Pages::huge) return;
  fallocate(file_.descriptor.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(offset), static_cast<off_t>(size_bytes));
}

}  // namespace keel::detail
