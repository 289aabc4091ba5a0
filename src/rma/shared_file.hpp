// Memory files that their owner keeps open, so that peers on the host can map them unaided.
#pragma once

#include <cstddef>
#include <optional>

#include "base/mapping.hpp"
#include "rma/key.hpp"

namespace keel::detail {

struct SharedFile {
  static Result<SharedFile> create(std::size_t size_bytes, Pages pages);

  Descriptor descriptor;
  Mapping mapping;
  FileName name;
};

/// Maps all of a file that `process` holds open, through /proc. Nothing if the system forbids that,
/// or if the descriptor is not that file.
[[nodiscard]] std::optional<Mapping> map_from_process(int process, const FileName& name,
                                                      Mapping::Access access);

}  // namespace keel::detail
