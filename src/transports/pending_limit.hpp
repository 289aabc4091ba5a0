// How many descriptors may be spent on connections whose peers have proved nothing yet.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstddef>

#include "base/config.hpp"

namespace keel::detail {

/// An eighth of the process's present `RLIMIT_NOFILE`. It costs a system call.
[[nodiscard]] inline std::size_t pending_descriptor_share() noexcept {
  constexpr rlim_t least = 4;
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::max(limit.rlim_cur / 8, least);
}

/// The bound for each stage of connecting: the setting `pending_connections`, or the share of the
/// descriptors if that is less. The share is meant for all workers of the process together.
[[nodiscard]] inline std::size_t most_pending_connections(const Config& config) noexcept {
  return std::min(config.pending_connections, pending_descriptor_share());
}

}  // namespace keel::detail
