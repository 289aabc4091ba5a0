// The received data that a worker has lent to the caller, who knows it by its address.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>
#include <optional>
#include <unordered_map>

#include "keel/operations.hpp"

namespace keel::ucp {

struct Rendezvous {
  Claim claim;
  Endpoint source;
  std::uint64_t immediate;
};

/// An active message's data or a part of a stream; or a rendezvous whose data is with its sender.
struct ReceivedBuffer {
  /// With no bytes it still has an address of its own.
  static ReceivedBuffer allocate(std::size_t size_bytes, std::size_t alignment = 1) {
    void* memory = nullptr;
    if (posix_memalign(&memory, std::max(alignment, alignof(std::max_align_t)),
                       std::max<std::size_t>(size_bytes, 1)) != 0) {
      throw std::bad_alloc();
    }
    return {{static_cast<std::byte*>(memory), std::free}, size_bytes};
  }
  [[nodiscard]] MutableBytes bytes() const noexcept { return {memory.get(), size_bytes}; }

  std::unique_ptr<std::byte, void (*)(void*)> memory{nullptr, std::free};
  std::size_t size_bytes = 0;
  std::optional<Rendezvous> rendezvous{};
  bool is_being_delivered = false;  // to a handler that has not returned
};

using ReceivedBuffers = std::unordered_map<const void*, ReceivedBuffer>;

}  // namespace keel::ucp
