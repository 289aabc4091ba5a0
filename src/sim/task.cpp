// Switches between a task's thread and the thread that resumes it, and ends a killed task.
#include "sim/task.hpp"

#include <unistd.h>

#include <utility>

#include "sim/terminate_trap.hpp"
#include "util/scope.hpp"

// Null unless LeakSanitizer's runtime is linked.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __lsan_do_leak_check();

namespace keel::detail::sim {
namespace {

// No time passes for a killed task, so a loop that waits this often will never end.
constexpr unsigned most_waits_since_kill = 10'000;

// What a frozen stack owns is never freed. It is not reported as a leak while the thread exists.
bool frozen_threads_stay() { return __lsan_do_leak_check != nullptr; }

}  // namespace

Task::Task(std::function<void()> body)
    : body_(std::make_unique<std::function<void()>>(std::move(body))), thread_(&Task::run, this) {}

Task::~Task() {
  if (frozen_ && frozen_threads_stay()) {
    thread_.detach();
    return;
  }
  if (frozen_) pass_turn(true);
  thread_.join();
}

void Task::run() {
  // NOLINTNEXTLINE(cert-err52-cpp): it leaves the frames that no exception can leave
  if (setjmp(thread_exit_) != 0) return;
  await_turn(true);
  run_body();
  finish();
}

void Task::run_body() {
  try {
    // What the body has captured is destroyed while it is still the task's turn.
    const ScopeExit destroy([this] { body_.reset(); });
    (*body_)();
  } catch (const Killed&) {
    thrown_ = nullptr;
  } catch (...) {
    thrown_ = std::current_exception();
  }
}

void Task::finish() {
  clear_terminate_trap();
  finished_ = true;
  pass_turn(false);
}

// Nothing tells beforehand whether a `noexcept` function lies between here and `run_body`, so the
// exception is thrown, and the call to `std::terminate` is trapped.
void Task::unwind() {
  if (++waits_since_kill_ == 1) {
    set_terminate_trap([this] { freeze(); });
    throw Killed{};
  }
  // An exception comes first, since it takes the task out of the worker's call.
  if (waits_since_kill_ > 2 * most_waits_since_kill) freeze();
  const bool is_in_destructor = frozen_ || std::uncaught_exceptions() != 0;
  if (!is_in_destructor || waits_since_kill_ > most_waits_since_kill) throw Killed{};
}

void Task::freeze() {
  frozen_ = true;
  body_.reset();
  finish();
  while (frozen_threads_stay()) ::pause();
  await_turn(true);
  std::longjmp(thread_exit_, 1);  // NOLINT(cert-err52-cpp): see `run`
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

// It notifies under the lock, since a task that is not joined may be destroyed right after.
void Task::pass_turn(bool to_task) {
  const std::lock_guard lock(mutex_);
  tasks_turn_ = to_task;
  turn_passed_.notify_one();
}

void Task::await_turn(bool of_task) {
  std::unique_lock lock(mutex_);
  turn_passed_.wait(lock, [&] { return tasks_turn_ == of_task; });
}

}  // namespace keel::detail::sim
