// How a peer's RDMA device names memory that has been registered with it.
#pragma once

#include <cstdint>

namespace keel::detail {

/// No two regions of a worker get the same addresses, so a stale key never names later memory.
struct Rkey {
  /// The device's atomics are atomic with the processor's.
  static constexpr std::uint32_t has_atomics = 1;

  std::uint64_t address = 0;  // of the first byte, for the device; zero if there is no key
  std::uint32_t key = 0;
  std::uint32_t flags = 0;

  explicit operator bool() const noexcept { return address != 0; }
  bool operator==(const Rkey&) const = default;
};
static_assert(sizeof(Rkey) == 16);

}  // namespace keel::detail
