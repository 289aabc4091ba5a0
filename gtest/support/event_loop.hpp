// Drives a worker through its descriptor, as an application's event loop would.
#pragma once

#include <poll.h>

#include <chrono>
#include <functional>

#include "support/role.hpp"

namespace keel::test {

[[nodiscard]] inline bool is_readable(Worker& worker, std::chrono::milliseconds within = {}) {
  pollfd watched{worker.descriptor(), POLLIN, 0};
  return poll(&watched, 1, static_cast<int>(within.count())) == 1;
}

/// Calls `progress` until the worker is idle and armed. Returns false if that never happens.
[[nodiscard]] inline bool settle(Worker& worker) {
  for (int turn = 0; turn < 1000; ++turn) {
    if (worker.arm() && !is_readable(worker)) return true;
    worker.progress();
  }
  return false;
}

/// Drives the worker by `progress`, `arm` and its descriptor alone, until `condition` holds.
[[nodiscard]] inline testing::AssertionResult loop_until(Worker& worker,
                                                         const std::function<bool()>& condition) {
  const TimePoint limit = worker.now() + wait_limit;
  while (worker.progress(), !condition()) {
    if (worker.now() > limit) return testing::AssertionFailure() << "the condition never held";
    if (worker.arm() && !is_readable(worker, wait_limit)) {
      return testing::AssertionFailure() << "the descriptor never fired";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace keel::test
