// Copies straight from a peer's memory, and proves that the peer still stood behind what was read.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "transports/shm/layout.hpp"

namespace keel::detail::shm {

class CrossMemoryReader {
 public:
  /// One that refuses.
  CrossMemoryReader() noexcept = default;
  /// `pid` comes from the kernel, and `peer` is the block of the ring that the peer writes.
  CrossMemoryReader(pid_t pid, const Control& peer) noexcept : pid_(pid), peer_(&peer) {}

  [[nodiscard]] bool may_work() const noexcept {
    return pid_ != 0 && (peer_->abilities.load(std::memory_order_relaxed) & forbids_reads) == 0;
  }

  /// A peer that has exited without closing gives `refused`. Bytes that could not be proved are
  /// overwritten with zeros.
  [[nodiscard]] ReadResult read(std::uint64_t address, std::span<const MutableBytes> into) noexcept;

 private:
  /// The last of `local` is spare.
  [[nodiscard]] ReadResult read_once(std::uint64_t address, std::size_t size_bytes,
                                     std::span<iovec> local) noexcept;

  pid_t pid_ = 0;  // zero once reading is known not to work
  const Control* peer_ = nullptr;
};

}  // namespace keel::detail::shm
