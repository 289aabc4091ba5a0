// Names a memory file, so that another process on the host can open it through /proc.
#pragma once

#include <compare>
#include <cstdint>

#include "base/descriptor.hpp"

namespace keel::detail {

/// A memory file, as another process on the host finds it. Empty if `inode` is zero.
struct FileName {
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the defaulted comparison
  auto operator<=>(const FileName&) const = default;

  std::uint64_t inode = 0;
  std::uint32_t descriptor = 0;  // in its owner's process
  std::uint32_t device = 0;      // of its file system: huge pages have inode numbers of their own
};

/// The result is empty if `file` is not a memfd.
[[nodiscard]] FileName name_of(const Descriptor& file) noexcept;

/// `access` is `O_RDONLY` or `O_RDWR`. The result is empty if the kernel does not allow it, or if
/// the descriptor in `name` is not that file.
[[nodiscard]] Descriptor open_peer_file(int process, const FileName& name, int access);

}  // namespace keel::detail
