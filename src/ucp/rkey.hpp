// An unpacked remote key.
#pragma once

#include <vector>

#include "keel/memory.hpp"
#include "ucp/handles.hpp"

namespace keel::ucp {

struct UcpKey : Handled<UcpKey, HandleKind::remote_key> {
  UcpKey(const RemoteKey& inner, std::uint64_t its_start, Handle its_endpoint, ConstBytes its_bytes)
      : start(its_start),
        keel(inner),
        endpoint(its_endpoint),
        packed(its_bytes.begin(), its_bytes.end()) {}

  /// UCP names remote memory by its address there, and Keel by its offset in the region.
  const std::uint64_t start;
  const RemoteKey keel;
  Handle endpoint;
  const std::vector<std::byte> packed;
  RemoteMemory mapped;  // from the first `ucp_rkey_ptr` on
};

}  // namespace keel::ucp
