// Makes, checks and maps memory files.
#include "base/mapping.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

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

}  // namespace

Result<Descriptor> make_sealed_file(const char* name, std::size_t size_bytes, Pages pages) {
  const auto failure = [&](int code) {
    return system_error(fmt::format("cannot make {} bytes of shared memory", size_bytes), code);
  };
  // Left to the kernel, this limit is enforced with SIGXFSZ.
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
    return Error{Status::protocol_error, "the peer's shared memory is not a size-sealed memfd"};
  }
  return static_cast<std::size_t>(status.st_size);
}

Result<Mapping> Mapping::map(const Descriptor& file, std::size_t size_bytes, Access access) {
  const auto failure = [&](int code) {
    return system_error(fmt::format("cannot map {} bytes of shared memory", size_bytes), code);
  };
  const int protection = access == Access::read_write ? PROT_READ | PROT_WRITE : PROT_READ;
  void* start = mmap(nullptr, size_bytes, protection, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) return failure(errno);

  Mapping mapping;
  mapping.bytes_ = {static_cast<std::byte*>(start), size_bytes};
  mapping.fork_count_ = fork_count.load(std::memory_order_relaxed);
  if (madvise(start, size_bytes, MADV_DONTFORK) != 0) return failure(errno);
  return mapping;
}

Mapping::~Mapping() {
  if (is_mapped()) munmap(bytes_.data(), bytes_.size());
}

bool Mapping::is_mapped() const noexcept {
  return !bytes_.empty() && fork_count_ == fork_count.load(std::memory_order_relaxed);
}

}  // namespace keel::detail
