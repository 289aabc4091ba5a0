// CMA (cross-memory attach): copies from a peer's memory, and verifies that the data was valid.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "transports/shm/layout.hpp"

namespace keel::detail::shm {

class CmaReader {
 public:
  /// A reader that refuses every read.
  CmaReader() noexcept = default;
  /// `pid` comes from the kernel, and `peer` is the block of the ring that the peer writes.
  CmaReader(pid_t pid, const Control& peer) noexcept : pid_(pid), peer_(&peer) {}

  [[nodiscard]] bool may_work() const noexcept {
    return pid_ != 0 && (peer_->capabilities.load(std::memory_order_relaxed) & forbids_cma) == 0;
  }

  /// A peer that has exited without closing gives `refused`. Bytes that could not be verified are
  /// overwritten with zeros.
  [[nodiscard]] ReadResult read(std::uint64_t address, std::span<const MutableBytes> into) noexcept;
  /// As `Lane::gather`, in one system call.
  [[nodiscard]] ReadResult gather(std::span<const std::uint64_t> addresses,
                                  std::span<const MutableBytes> into) noexcept;

 private:
  [[nodiscard]] ReadResult read_range(std::uint64_t address, std::size_t size_bytes,
                                      std::span<iovec> local) noexcept;
  /// The last entry of each list is unused on entry, and is set for the `Proof`.
  [[nodiscard]] ReadResult read_once(std::span<iovec> remote, std::size_t size_bytes,
                                     std::span<iovec> local) noexcept;

  pid_t pid_ = 0;  // zero once reading is known not to work
  const Control* peer_ = nullptr;
};

}  // namespace keel::detail::shm
