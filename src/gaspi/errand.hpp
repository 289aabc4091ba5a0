// Work that takes as long as it takes, done on a thread so that its caller can keep a timeout.
#pragma once

#include <future>
#include <thread>

#include "gaspi/patience.hpp"
#include "util/signals.hpp"

namespace keel::gaspi {

/// Nobody need wait for the result. The program's signal handlers never run on the thread.
template <class Body>
auto start_errand(Body body) {
  std::packaged_task<decltype(body())()> task(std::move(body));
  auto result = task.get_future();
  const BlockedSignals inherited;
  std::thread(std::move(task)).detach();
  return result;
}

template <class Value>
[[nodiscard]] bool has_ended(const std::future<Value>& errand, const Patience& patience) {
  while (errand.wait_for(patience.left(std::chrono::hours(1))) != std::future_status::ready) {
    if (patience.has_run_out()) return false;
  }
  return true;
}

}  // namespace keel::gaspi
