// Stands in for pinning: tells whether the pages behind a registration are still those registered.
//
// A registered mapping gets the memory policy MPOL_LOCAL, which acts as the default does, as a
// mark. A new mapping at the same address lacks it. Unseen are MADV_DONTNEED, and a new mapping
// that is given a policy. Where the program has set one, or the kernel refuses them, only unmapping
// is seen.
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "verbs_model/model.hpp"

namespace verbs_model {
namespace {

constexpr int populate_read = 22;  // MADV_POPULATE_READ, which older headers lack
constexpr int populate_write = 23;

std::uintptr_t page_start(const void* address) {
  static const std::uintptr_t page_size = sysconf(_SC_PAGESIZE);
  return reinterpret_cast<std::uintptr_t>(address) & ~(page_size - 1);
}

bool is_mapped(const void* address, std::size_t length) {
  return syscall(SYS_msync, page_start(address), pinned_size(address, length), MS_ASYNC) == 0;
}

int policy_at(const void* address) {
  int policy = MPOL_DEFAULT;
  syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, address, MPOL_F_ADDR);
  return policy;
}

bool has_policy(const void* address) { return policy_at(address) != MPOL_DEFAULT; }

}  // namespace

std::uint64_t pinned_size(const void* address, std::size_t length) {
  static const std::uint64_t page_size = sysconf(_SC_PAGESIZE);
  const std::uint64_t offset = reinterpret_cast<std::uintptr_t>(address) % page_size;
  return (offset + length + page_size - 1) / page_size * page_size;
}

bool can_pin(void* address, std::size_t length, bool writable) {
  static const bool can_populate = madvise(nullptr, 0, populate_read) == 0;
  if (!can_populate) return is_mapped(address, length);
  return syscall(SYS_madvise, page_start(address), pinned_size(address, length),
                 writable ? populate_write : populate_read) == 0;
}

void mark_pages(Region& region) {
  const auto* start = static_cast<const std::byte*>(region.addr);
  const int policy = policy_at(start);
  if (policy != MPOL_DEFAULT && policy != MPOL_LOCAL) return;  // the program's own must stay
  // The new mark would hide that older registrations of these addresses have lost theirs.
  std::pair<const std::byte*, const std::byte*> sound;  // spares asking again for the same range
  for (Region* older : model().regions) {
    if (older == nullptr || !older->marked || older->stale) continue;
    const auto* older_start = static_cast<const std::byte*>(older->addr);
    const std::byte* from = std::max(start, older_start);
    const std::byte* to = std::min(start + region.length, older_start + older->length);
    if (from >= to || sound == std::pair(from, to)) continue;
    older->stale = !has_same_pages(*older, from, to - from);
    if (!older->stale) sound = {from, to};
  }
  region.marked = syscall(SYS_mbind, page_start(start), pinned_size(start, region.length),
                          MPOL_LOCAL, nullptr, 0UL, 0U) == 0 &&
                  has_policy(start);
}

bool has_same_pages(const Region& region, const std::byte* at, std::size_t length) {
  if (region.stale) return false;
  if (!region.marked) return is_mapped(at, length);
  const std::byte* last = at + length - 1;
  return has_policy(at) && (page_start(last) == page_start(at) || has_policy(last));
}

}  // namespace verbs_model
