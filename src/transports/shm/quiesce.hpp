// The owner's half of revoking a peer's stores into mapped memory; see `base/store_gate.hpp`.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "base/descriptor.hpp"
#include "base/list.hpp"
#include "base/pinned.hpp"
#include "transports/shm/layout.hpp"

namespace keel::detail::shm {

/// Waits out the step in which one lane's peer is storing. Any later step sees what this thread
/// has stored before the call. A peer that is not on a core is not waited for, since the kernel
/// restarts its step.
class StoreQuiescer : public ListHook<StoreQuiescer>, Pinned {
 public:
  /// The lane's descriptors, which tell that its peer has gone.
  StoreQuiescer(const Descriptor& socket, const Descriptor& exit_descriptor) noexcept
      : socket_(socket), exit_descriptor_(exit_descriptor) {}

  /// `peer` is the block that the peer writes. `pid` is zero if this process cannot see it.
  void attach(const Control& peer, pid_t pid) noexcept {
    peer_ = &peer;
    pid_ = pid;
  }

  void quiesce() noexcept;
  static void quiesce_all(List<StoreQuiescer>& all) noexcept;

 private:
  [[nodiscard]] bool peer_stores() const noexcept;
  void wait_out_step() noexcept;
  void watch_thread(std::uint64_t step) const noexcept;
  [[nodiscard]] bool is_in(std::uint64_t step) const noexcept;

  const Descriptor& socket_;
  const Descriptor& exit_descriptor_;
  const Control* peer_ = nullptr;
  pid_t pid_ = 0;
  std::uint64_t harmless_step_ = 0;  // it has been waited out, and will restart if it goes on
};

}  // namespace keel::detail::shm
