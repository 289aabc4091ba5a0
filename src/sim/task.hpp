// Blocking code as a coroutine. It has a thread of its own, since sanitizers understand threads,
// but it runs only while the thread that resumed it waits.
#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "base/pinned.hpp"

namespace keel::detail::sim {

/// Unwinds a task. It is no `std::exception`, so that ordinary handlers let it through.
struct Killed {};

class Task : Pinned {
 public:
  /// The body starts at the first `resume`.
  explicit Task(std::function<void()> body);
  /// The task must have finished.
  ~Task() { thread_.join(); }

  /// Runs the task until it yields or ends. Returns what it threw, if it did.
  std::exception_ptr resume();
  /// From inside the task: returns at the next `resume`.
  void yield();
  [[nodiscard]] bool finished() const noexcept { return finished_; }

 private:
  void run(std::function<void()> body);
  void pass_turn(bool to_task);
  void await_turn(bool of_task);

  std::mutex mutex_;
  std::condition_variable turn_passed_;
  bool tasks_turn_ = false;
  bool finished_ = false;
  std::exception_ptr thrown_;
  std::thread thread_;
};

}  // namespace keel::detail::sim
