// Makes, checks and maps memory files.
#include "base/mapping.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <numaif.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "base/error.hpp"

namespace keel::detail {
namespace {

constexpr int size_seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
// MFD_NOEXEC_SEAL, which vm.memfd_noexec can demand and kernels before 6.3 reject.
constexpr unsigned never_executable = 8;

int create_file(const char* name, Pages pages) {
  const unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING | (pages == Pages::huge ? MFD_HUGETLB : 0);
  const int file = memfd_create(name, flags | never_executable);
  return file < 0 && errno == EINVAL ? memfd_create(name, flags) : file;
}

std::size_t bytes_per_page() noexcept { return static_cast<std::size_t>(getpagesize()); }

// Returns what `mremap` does. If the pages are locked and RLIMIT_MEMLOCK is used up, it unlocks
// them and tries again.
void* remap(MutableBytes pages, std::size_t size_bytes, int flags) {
  void* start = mremap(pages.data(), pages.size(), size_bytes, flags);
  if (start != MAP_FAILED || errno != EAGAIN) return start;
  unlock_pages(pages);
  return mremap(pages.data(), pages.size(), size_bytes, flags);
}

// Under `MCL_FUTURE`, `mmap` populates all that it maps, and counts it against `RLIMIT_MEMLOCK`. So
// this maps one inaccessible page, unlocks it, and lets it grow.
void* map_unlocked(const Descriptor& file, std::size_t size_bytes, int protection, off_t offset) {
  void* seed = mmap(nullptr, bytes_per_page(), PROT_NONE, MAP_SHARED, file.get(), offset);
  if (seed == MAP_FAILED) return seed;
  munlock(seed, bytes_per_page());
  void* start = mprotect(seed, bytes_per_page(), protection) == 0
                    ? mremap(seed, bytes_per_page(), size_bytes, MREMAP_MAYMOVE)
                    : MAP_FAILED;
  if (start == MAP_FAILED) munmap(seed, bytes_per_page());
  return start;
}

}  // namespace

Result<Descriptor> make_sealed_file(const char* name, std::size_t size_bytes, Pages pages) {
  const auto failure = [&](int code) {
    return system_error(fmt::format("cannot make {} bytes of shared memory", size_bytes), code);
  };
  // The kernel would enforce this limit with SIGXFSZ, so it is checked first.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size_bytes > limit.rlim_cur) return failure(EFBIG);

  Descriptor file = Descriptor::open([&] { return create_file(name, pages); });
  const auto resize = [&] { return ftruncate(file.get(), static_cast<off_t>(size_bytes)); };
  if (!file || retry_interrupted(resize) != 0 || fcntl(file.get(), F_ADD_SEALS, size_seals) != 0) {
    return failure(errno);
  }
  return file;
}

Result<std::size_t> sealed_file_size(const Descriptor& file, Pages largest) {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct statfs file_system {};
  struct stat status {};
  // A file of huge pages takes seals too, but raises SIGBUS when their pool is empty.
  if (seals < 0 || (seals & size_seals) != size_seals || fstatfs(file.get(), &file_system) != 0 ||
      (file_system.f_type != TMPFS_MAGIC &&
       (largest != Pages::huge || file_system.f_type != HUGETLBFS_MAGIC)) ||
      fstat(file.get(), &status) != 0) {
    return make_error(Status::protocol_error,
                      "the peer's shared memory is not a size-sealed memfd");
  }
  return static_cast<std::size_t>(status.st_size);
}

Pages pages_of(const Descriptor& file) noexcept {
  struct statfs file_system {};
  const bool is_huge =
      fstatfs(file.get(), &file_system) == 0 && file_system.f_type == HUGETLBFS_MAGIC;
  return is_huge ? Pages::huge : Pages::normal;
}

// No system call reports `MCL_FUTURE`, but the kernel refuses to discard a page that is locked.
bool locks_new_mappings() noexcept {
  void* page = mmap(nullptr, bytes_per_page(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return errno == EAGAIN;
  const bool is_locked = madvise(page, bytes_per_page(), MADV_DONTNEED) != 0 && errno == EINVAL;
  munmap(page, bytes_per_page());
  return is_locked;
}

void unlock_pages(MutableBytes pages) noexcept { munlock(pages.data(), pages.size()); }

void free_shared_pages(MutableBytes pages, MutableBytes around) noexcept {
  if (madvise(pages.data(), pages.size(), MADV_REMOVE) == 0 || errno != EINVAL) return;
  unlock_pages(around);
  madvise(pages.data(), pages.size(), MADV_REMOVE);
}

// libnuma's own masks come from the heap, and it ends the process if there is no memory.
bool set_numa_node(MutableBytes pages, unsigned node, NumaPolicy policy) noexcept {
  constexpr std::size_t most_nodes = 1024;  // the kernel's limit
  constexpr std::size_t word_bits = sizeof(unsigned long) * CHAR_BIT;
  std::array<unsigned long, most_nodes / word_bits> mask{};
  if (node >= most_nodes) {
    errno = EINVAL;
    return false;
  }
  mask[node / word_bits] = 1UL << node % word_bits;
  const int mode = policy == NumaPolicy::bound ? MPOL_BIND : MPOL_PREFERRED;
  return mbind(pages.data(), pages.size(), mode, mask.data(), most_nodes + 1, 0) == 0;
}

Result<Mapping> Mapping::map(const Descriptor& file, std::size_t size_bytes, Access access,
                             std::size_t offset) {
  const auto failure = [&](int code) {
    if (code == EAGAIN) {
      return make_error(Status::limit_reached,
                        "cannot map shared memory: mlockall has used up RLIMIT_MEMLOCK; raise it "
                        "with ulimit -l");
    }
    return system_error(fmt::format("cannot map {} bytes of shared memory", size_bytes), code);
  };
  const int protection = access == Access::read_write ? PROT_READ | PROT_WRITE : PROT_READ;
  const auto file_offset = static_cast<off_t>(offset);
  // A mapping of huge pages cannot grow, and its file has no holes to fill.
  void* start = locks_new_mappings() && pages_of(file) == Pages::normal
                    ? map_unlocked(file, size_bytes, protection, file_offset)
                    : mmap(nullptr, size_bytes, protection, MAP_SHARED, file.get(), file_offset);
  if (start == MAP_FAILED) return failure(errno);

  Mapping mapping;
  mapping.bytes_ = {static_cast<std::byte*>(start), size_bytes};
  mapping.fork_count_ = fork_count.load(std::memory_order_relaxed);
  if (madvise(start, size_bytes, MADV_DONTFORK) != 0 ||
      madvise(start, size_bytes, MADV_DONTDUMP) != 0) {
    return failure(errno);
  }
  return mapping;
}

bool Mapping::grow(std::size_t size_bytes) noexcept {
  if (size_bytes <= bytes_.size()) return true;
  void* start = remap(bytes_, size_bytes, MREMAP_MAYMOVE);
  if (start == MAP_FAILED) return false;
  bytes_ = {static_cast<std::byte*>(start), size_bytes};
  return true;
}

// It remaps only the last page, since the kernel may have split the mapping into several VMAs.
bool Mapping::grow_in_place(std::size_t size_bytes) noexcept {
  if (size_bytes <= bytes_.size()) return true;
  const MutableBytes last = bytes_.last(bytes_per_page());
  if (remap(last, last.size() + size_bytes - bytes_.size(), 0) == MAP_FAILED) return false;
  bytes_ = {bytes_.data(), size_bytes};
  return true;
}

void Mapping::shrink_with_room(std::size_t size_bytes) noexcept {
  const std::size_t half_bytes = bytes_.size() / 2;
  std::byte* middle = bytes_.data() + half_bytes;
  if (mremap(bytes_.data(), half_bytes, half_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, middle) !=
      MAP_FAILED) {
    bytes_ = {middle, half_bytes};
  }
  if (munmap(bytes_.data() + size_bytes, bytes_.size() - size_bytes) == 0) {
    bytes_ = bytes_.first(size_bytes);
  }
}

namespace {

bool overlaps(const void* one, const void* other, std::size_t size_bytes) noexcept {
  const auto first = reinterpret_cast<std::uintptr_t>(one);
  const auto second = reinterpret_cast<std::uintptr_t>(other);
  return (first < second ? second - first : first - second) < size_bytes;
}

// Moves a mapping out of the way of a range of its size at `address`, and returns where it then is.
// Of three places in a row, that range overlaps at most two.
MutableBytes move_aside(MutableBytes mapped, const void* address) noexcept {
  const std::size_t size_bytes = mapped.size();
  void* room = mmap(nullptr, 3 * size_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return mapped;
  auto* const start = static_cast<std::byte*>(room);
  std::byte* const end = start + 3 * size_bytes;
  std::byte* place = start;
  while (overlaps(place, address, size_bytes)) place += size_bytes;
  if (mremap(mapped.data(), size_bytes, size_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, place) ==
      MAP_FAILED) {
    munmap(room, 3 * size_bytes);
    return mapped;
  }
  for (const MutableBytes rest :
       {MutableBytes(start, place), MutableBytes(place + size_bytes, end)}) {
    if (!rest.empty()) munmap(rest.data(), rest.size());
  }
  return {place, size_bytes};
}

}  // namespace

std::optional<Error> Mapping::move_to(void* address, bool replaces) noexcept {
  const std::size_t size_bytes = bytes_.size();
  if (address == bytes_.data()) return std::nullopt;
  // The kernel may have put this mapping into the very gap that the caller has found.
  if (overlaps(bytes_.data(), address, size_bytes)) bytes_ = move_aside(bytes_, address);
  const auto failure = [&](int code) {
    return make_error(Status::invalid_argument, "cannot place {} bytes at the address {}: {}",
                      size_bytes, address,
                      code == EEXIST ? "it is in use" : "it is not page-aligned, or out of range");
  };
  if (!replaces) {
    void* reserved = mmap(address, size_bytes, PROT_NONE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (reserved == MAP_FAILED) return failure(errno);
    if (reserved != address) {  // before Linux 4.17, the address is only a hint
      munmap(reserved, size_bytes);
      return failure(EEXIST);
    }
  }
  if (mremap(bytes_.data(), size_bytes, size_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, address) ==
      MAP_FAILED) {
    const int code = errno;
    if (!replaces) munmap(address, size_bytes);
    return failure(code);
  }
  bytes_ = {static_cast<std::byte*>(address), size_bytes};
  return std::nullopt;
}

Mapping::~Mapping() {
  if (is_mapped()) munmap(bytes_.data(), bytes_.size());
}

bool Mapping::is_mapped() const noexcept {
  return !bytes_.empty() && fork_count_ == fork_count.load(std::memory_order_relaxed);
}

}  // namespace keel::detail
