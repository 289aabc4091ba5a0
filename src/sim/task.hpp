// Blocking code as a coroutine. It has a thread of its own, since sanitizers understand threads,
// but it runs only while the thread that resumed it waits.
#pragma once

#include <condition_variable>
#include <csetjmp>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "util/non_movable.hpp"

namespace keel::detail::sim {

/// Unwinds a task. It is no `std::exception`, so that ordinary handlers let it through.
struct Killed {};

class Task : NonMovable {
 public:
  /// The body starts at the first `resume`.
  explicit Task(std::function<void()> body);
  /// The task must have finished.
  ~Task();

  /// Runs the task until it yields or ends. Returns what it threw, if it did.
  std::exception_ptr resume();
  /// From inside the task: returns at the next `resume`.
  void yield();
  /// From inside the task, in place of every wait once it has been killed. It throws `Killed`, or
  /// returns to a destructor that `Killed` is running. If the exception cannot leave some function,
  /// such as a destructor, the task is frozen there.
  void unwind();

  [[nodiscard]] bool finished() const noexcept { return finished_; }
  /// A frozen task has finished without unwinding. Its stack lives as long as this object.
  [[nodiscard]] bool frozen() const noexcept { return frozen_; }

 private:
  void run();
  void run_body();
  void finish();
  [[noreturn]] void freeze();
  void pass_turn(bool to_task);
  void await_turn(bool of_task);

  std::mutex mutex_;
  std::condition_variable turn_passed_;
  bool tasks_turn_ = false;
  bool finished_ = false;
  bool frozen_ = false;
  unsigned waits_since_kill_ = 0;
  std::unique_ptr<std::function<void()>> body_;
  std::exception_ptr thrown_;
  std::jmp_buf thread_exit_{};
  std::thread thread_;
};

}  // namespace keel::detail::sim
