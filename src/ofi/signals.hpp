// Blocks a thread's signals for a while.
#pragma once

#include <csignal>
#include <initializer_list>

namespace keel::ofi {

/// The signals of faults stay open, since blocking one would end the process without its handler.
class BlockedSignals {
 public:
  BlockedSignals() noexcept {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &earlier_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &earlier_, nullptr); }

  /// For `ppoll`, which then ends for a signal that has come at any time since the blocking.
  [[nodiscard]] const sigset_t* earlier_mask() const noexcept { return &earlier_; }

 private:
  sigset_t earlier_{};
};

}  // namespace keel::ofi
