// What the host offers a test, and what the process has open.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <vector>

#include "keel/diagnostics.hpp"
#include "keel/keel.hpp"

namespace keel::test {

/// Whether the verbs transport can be used, on a NIC or on the model of one.
[[nodiscard]] inline bool has_rdma_nic() {
  const std::vector<TransportInfo> all =
      transports(Context::create({{"transports", "all"}}).value());
  return std::ranges::find(all, "ib", &TransportInfo::name)->usable;
}

[[nodiscard]] inline std::size_t count_descriptors() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
}

}  // namespace keel::test
