// Makes shared files, and opens those of other processes.
#include "rma/shared_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <string>

#include "base/error.hpp"

namespace keel::detail {
namespace {

// Zero if it is no regular file.
std::uint64_t inode_of(const Descriptor& file) {
  struct stat status {};
  return fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink == 0
             ? status.st_ino
             : 0;
}

Descriptor open_path(const std::string& path, int flags) {
  return Descriptor::open([&] { return open(path.c_str(), flags | O_CLOEXEC); });
}

}  // namespace

Result<SharedFile> SharedFile::create(std::size_t size_bytes, Pages pages) {
  auto file = make_sealed_file("keel-region", size_bytes, pages);
  if (!file) return file.error();
  auto mapping = Mapping::map(file.value(), size_bytes);
  if (!mapping) return mapping.error();
  const FileName name{inode_of(file.value()), static_cast<std::uint64_t>(file->get())};
  return SharedFile{std::move(file).value(), std::move(mapping).value(), name};
}

std::optional<Mapping> map_from_process(int process, const FileName& name, Mapping::Access access) {
  // The number may by now be a device or a pipe, which even opening would disturb.
  const Descriptor place =
      open_path(fmt::format("/proc/{}/fd/{}", process, name.descriptor), O_PATH);
  if (!place || name.inode == 0 || inode_of(place) != name.inode) return std::nullopt;
  const Descriptor file = open_path(fmt::format("/proc/thread-self/fd/{}", place.get()),
                                    access == Mapping::Access::read_only ? O_RDONLY : O_RDWR);
  const Result<std::size_t> size_bytes = sealed_file_size(file, Pages::huge);
  if (!size_bytes) return std::nullopt;
  auto mapping = Mapping::map(file, size_bytes.value(), access);
  if (!mapping) return std::nullopt;
  return std::move(mapping).value();
}

}  // namespace keel::detail
