// Checks which file a peer's descriptor is before opening it.
#include "base/peer_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <string>

namespace keel::detail {
namespace {

Descriptor open_path(const std::string& path, int flags) {
  return Descriptor::open([&] { return open(path.c_str(), flags | O_CLOEXEC); });
}

}  // namespace

// The kernel's device numbers have 32 bits.
FileName name_of(const Descriptor& file) noexcept {
  struct stat status {};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink != 0) {
    return {};
  }
  return {status.st_ino, static_cast<std::uint32_t>(file.get()),
          static_cast<std::uint32_t>(status.st_dev)};
}

Descriptor open_peer_file(int process, const FileName& name, int access) {
  // The descriptor may by now be a device or a pipe, which even opening would disturb.
  const Descriptor place =
      open_path(fmt::format("/proc/{}/fd/{}", process, name.descriptor), O_PATH);
  const FileName found = name_of(place);
  if (found.inode == 0 || found.inode != name.inode || found.device != name.device) return {};
  return open_path(fmt::format("/proc/thread-self/fd/{}", place.get()), access);
}

}  // namespace keel::detail
