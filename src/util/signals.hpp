// Blocks the calling thread's signals for a scope. A thread started meanwhile inherits the mask.
#pragma once

#include <csignal>
#include <span>

#include "util/non_movable.hpp"

namespace keel::inline util {

class BlockedSignals : NonMovable {
 public:
  explicit BlockedSignals(std::span<const int> exempt = {}) noexcept {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int number : exempt) sigdelset(&blocked, number);
    pthread_sigmask(SIG_BLOCK, &blocked, &earlier_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &earlier_, nullptr); }

  /// For `ppoll`, which then returns for any signal that has arrived since the constructor ran.
  [[nodiscard]] const sigset_t* earlier_mask() const noexcept { return &earlier_; }

 private:
  sigset_t earlier_{};
};

}  // namespace keel::inline util
