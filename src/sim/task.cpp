// Passes the one turn to and fro between a task and whoever resumes it.
#include "sim/task.hpp"

#include <utility>

namespace keel::detail::sim {

Task::Task(std::function<void()> body) : thread_(&Task::run, this, std::move(body)) {}

void Task::run(std::function<void()> body) {
  await_turn(true);
  try {
    // What the body has captured is destroyed while it is still the task's turn.
    std::exchange(body, nullptr)();
  } catch (const Killed&) {
    thrown_ = nullptr;
  } catch (...) {
    thrown_ = std::current_exception();
  }
  finished_ = true;
  pass_turn(false);
}

std::exception_ptr Task::resume() {
  pass_turn(true);
  await_turn(false);
  return std::exchange(thrown_, nullptr);
}

void Task::yield() {
  pass_turn(false);
  await_turn(true);
}

void Task::pass_turn(bool to_task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_turn_ = to_task;
  }
  turn_passed_.notify_one();
}

void Task::await_turn(bool of_task) {
  std::unique_lock lock(mutex_);
  turn_passed_.wait(lock, [&] { return tasks_turn_ == of_task; });
}

}  // namespace keel::detail::sim
