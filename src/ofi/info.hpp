// What the provider offers, for `fi_getinfo`.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>

namespace keel::ofi {

/// Whether the provider can do all that `wanted` asks for. Any part of it may be missing.
[[nodiscard]] bool satisfies(const fi_info& wanted);

/// The `FI_ORDER_*` bits of either side.
[[nodiscard]] std::uint64_t orders_of(const fi_info& info);

int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** result) noexcept;

}  // namespace keel::ofi
