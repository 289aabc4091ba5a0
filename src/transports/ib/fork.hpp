// Makes `fork` safe for a process whose pages a NIC has pinned.
//
// Since Linux 5.12 the kernel gives a child its own copy of each pinned page. An older one shares
// the page until either process writes, and a parent that writes first moves to a new page while
// the NIC keeps the old one. libibverbs' remedy, `ibv_fork_init`, marks all registered pages with
// MADV_DONTFORK. That suits the driver's queues, but a child would crash on the program's own
// memory: on the buffer, and on whatever shares its first and last pages. So Keel then registers
// only memory that a child does not get anyway.
#pragma once

#include <cstdint>
#include <string_view>

#include "keel/status.hpp"

namespace keel::detail::ib {

/// Which memory may be registered.
enum class Pinnable : std::uint8_t {
  any_memory,
  any_but_not_inherited,  // the user accepts that a child lacks the registered pages
  allocated_only,         // Keel's bounce buffers, and the regions from `allocate`
};

/// What `Pinnable::allocated_only` means to the user. libibverbs gives the same answer for an old
/// kernel and for a netlink query that has failed.
inline constexpr std::string_view allocated_only_explanation =
    "this kernel does not report that it copies pinned pages at a fork, so only regions from "
    "allocate get zero copy";

/// Call it before opening a NIC. It fails if the driver's queues cannot be protected.
[[nodiscard]] Result<Pinnable> prepare_for_fork();

}  // namespace keel::detail::ib
