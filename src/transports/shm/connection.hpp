// What setting up a shared-memory lane starts from, and what it yields.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "base/descriptor.hpp"
#include "transports/reactor.hpp"
#include "transports/shm/doorbell.hpp"
#include "transports/shm/grace.hpp"
#include "transports/shm/quiesce.hpp"
#include "transports/shm/segment.hpp"

namespace keel::detail::shm {

/// What the lanes of one worker share.
struct Home {
  Reactor& reactor;
  Belfry belfry{};
  // How many rings have their tails in memory.
  std::size_t outgoing_tails = 0;
  std::size_t incoming_tails = 0;
  Grace grace{};
  List<StoreQuiescer> quiescers{};  // of the lanes that are not closed

  /// For `Segment::join`.
  [[nodiscard]] std::uint64_t abilities() const noexcept {
    return (belfry.has_barriers ? obeys_barriers : 0) |
           (reactor.config().shm_cross_memory == CrossMemory::never ? forbids_reads : 0);
  }
};

/// A socket to a process of the same user, and the memory that is shared with it.
struct Connection {
  Descriptor socket;
  pid_t pid = 0;
  Segment segment;
};

}  // namespace keel::detail::shm
