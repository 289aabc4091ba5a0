// Lets a wait learn of every signal handler that runs on its thread. The signals are blocked, and
// taken only inside `ppoll`, which tells of them. One that came while the wait spun would otherwise
// go unnoticed.
#pragma once

#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/timespec.hpp"
#include "util/signals.hpp"

namespace keel::detail {

class SignalWatch {
 public:
  [[nodiscard]] bool has_caught() const noexcept { return has_caught_; }

  /// Waits until `descriptor` is readable, a handler has run, or `timeout` has passed.
  void sleep(int descriptor, Duration timeout) noexcept {
    const timespec limit = to_timespec(std::max(timeout, Duration::zero()));
    pollfd readable{descriptor, POLLIN, 0};
    has_caught_ |= ppoll(&readable, 1, &limit, blocked_.earlier_mask()) < 0 && errno == EINTR;
  }
  /// Runs the handlers of the signals that have come.
  void check() noexcept { sleep(-1, {}); }

 private:
  // The kernel kills a thread that causes one of these while it is blocked.
  static constexpr std::array faults{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};

  BlockedSignals blocked_{faults};
  bool has_caught_ = false;
};

}  // namespace keel::detail
