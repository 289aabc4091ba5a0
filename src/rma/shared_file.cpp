// Makes shared files, and opens those of other processes.
#include "rma/shared_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <string>

#include "base/error.hpp"

namespace keel::detail {
namespace {

// Empty if it is no memory file. The kernel's device numbers have 32 bits.
FileName name_of(const Descriptor& file, std::uint32_t owners_descriptor) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink != 0)
    return {};
  return {status.st_ino, owners_descriptor, static_cast<std::uint32_t>(status.st_dev)};
}

Descriptor open_path(const std::string& path, int flags) {
  return Descriptor::open([&] { return open(path.c_str(), flags | O_CLOEXEC); });
}

}  // namespace

Result<SharedFile> SharedFile::create(std::size_t size_bytes, Pages pages,
                                      std::size_t mapped_bytes) {
  auto file = make_sealed_file("keel-region", size_bytes, pages);
  if (!file) return file.error();
  auto mapping = Mapping::map(file.value(), mapped_bytes);
  if (!mapping) return mapping.error();
  const FileName name = name_of(file.value(), static_cast<std::uint32_t>(file->get()));
  return SharedFile{std::move(file).value(), std::move(mapping).value(), name, size_bytes};
}

std::optional<PeerFile> PeerFile::open(int process, const FileName& name, Mapping::Access access) {
  // The number may by now be a device or a pipe, which even opening would disturb.
  const Descriptor place =
      open_path(fmt::format("/proc/{}/fd/{}", process, name.descriptor), O_PATH);
  if (!place || name.inode == 0 || name_of(place, name.descriptor) != name) return std::nullopt;
  Descriptor file = open_path(fmt::format("/proc/thread-self/fd/{}", place.get()),
                              access == Mapping::Access::read_only ? O_RDONLY : O_RDWR);
  const Result<std::size_t> size_bytes = sealed_file_size(file, Pages::huge);
  if (!size_bytes) return std::nullopt;
  const Pages pages = pages_of(file);
  return PeerFile{std::move(file), size_bytes.value(), pages};
}

}  // namespace keel::detail
