// The owner's half of revoking a peer's stores into mapped memory; see `mem/store_gate.hpp`.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "base/descriptor.hpp"
#include "base/list.hpp"
#include "keel/diagnostics.hpp"
#include "transports/shm/layout.hpp"
#include "util/non_movable.hpp"

namespace keel::detail::shm {

/// Waits until the peer's current store step has ended. Any later step sees what this thread stored
/// before the call. A descheduled peer is not waited for, since the kernel restarts its step.
class StoreQuiescer : public ListHook<StoreQuiescer>, NonMovable {
 public:
  /// The lane's descriptors, which tell that its peer has gone.
  StoreQuiescer(const Descriptor& socket, const Descriptor& exit_descriptor) noexcept
      : socket_(socket), exit_descriptor_(exit_descriptor) {}

  /// `peer` is the block that the peer writes. `pid` is zero if this process cannot see it.
  void attach(const Control& peer, pid_t pid, LogLevel log_level) noexcept {
    peer_ = &peer;
    pid_ = pid;
    log_level_ = log_level;
  }

  void quiesce() noexcept;
  static void quiesce_all(List<StoreQuiescer>& all) noexcept;

 private:
  [[nodiscard]] bool peer_stores() const noexcept;
  void await_step() noexcept;
  [[nodiscard]] bool poll_thread(std::uint64_t step, int most_polls) const noexcept;
  [[nodiscard]] bool is_in(std::uint64_t step) const noexcept;

  const Descriptor& socket_;
  const Descriptor& exit_descriptor_;
  const Control* peer_ = nullptr;
  pid_t pid_ = 0;
  LogLevel log_level_ = LogLevel::off;
  std::uint64_t overdue_step_ = 0;  // the last one for which the polls ran out
};

}  // namespace keel::detail::shm
