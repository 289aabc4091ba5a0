// Memory files that their owner keeps open, so that peers on the host can map them through /proc.
#pragma once

#include <cstddef>
#include <optional>

#include "base/mapping.hpp"
#include "base/peer_file.hpp"

namespace keel::detail {

struct SharedFile {
  static Result<SharedFile> create(std::size_t size_bytes, Pages pages, std::size_t mapped_bytes);

  Descriptor descriptor;
  Mapping mapping;
  FileName name;
  std::size_t size_bytes;
};

/// A shared file of another process.
struct PeerFile {
  /// Opens it through /proc. Nothing if the system forbids that, or if the descriptor in `name` is
  /// not that file.
  [[nodiscard]] static std::optional<PeerFile> open(int process, const FileName& name,
                                                    Mapping::Access access);

  Descriptor descriptor;
  std::size_t size_bytes;
  Pages pages;
};

}  // namespace keel::detail
