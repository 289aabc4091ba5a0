// Releases and retakes the GIL.
#include "gil.hpp"

#include <pthread.h>
#include <unistd.h>

#include <exception>
#include <utility>

#include "util/scope.hpp"

namespace keel::python {
namespace {

unsigned forks = 0;  // a child changes it while it has one thread
thread_local const WorldAccess* calling_back = nullptr;
std::optional<std::thread::id> exiting_thread;
[[maybe_unused]] const int counts_forks = pthread_atfork(nullptr, nullptr, [] {
  ++forks;
  exiting_thread.reset();
});

// Before Python 3.14, a thread that asks for the GIL after the interpreter's end is made to exit.
// That unwinds its stack, and aborts the process at the first `noexcept`. So it stops here instead.
void take_gil_or_stop(const std::function<void()>& take) {
  try {
    take();
  } catch (...) {
    while (true) pause();
  }
}

}  // namespace

unsigned fork_count() noexcept { return forks; }

void note_exit() noexcept { exiting_thread = std::this_thread::get_id(); }

void check_exit() {
  if (!exiting_thread || exiting_thread == std::this_thread::get_id()) return;
  PyErr_SetNone(PyExc_SystemExit);
  throw nb::python_error();
}

void without_gil(const std::function<void()>& call) {
  std::exception_ptr thrown;
  bool has_crashed = false;
  PyThreadState* const state = PyEval_SaveThread();
  try {
    call();
  } catch (const std::exception&) {
    thrown = std::current_exception();
  } catch (...) {
    has_crashed = true;
  }
  take_gil_or_stop([state] { PyEval_RestoreThread(state); });
  if (thrown) std::rethrow_exception(thrown);
  if (!has_crashed) return;
  PyErr_SetNone(nb::module_::import_("keel._errors").attr("Crashed").ptr());
  throw nb::python_error();
}

void with_gil(const std::function<void()>& call) {
  std::exception_ptr thrown;
  take_gil_or_stop([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    try {
      call();  // Python code may give the GIL up and take it again
    } catch (const std::exception&) {
      thrown = std::current_exception();
    }
    PyGILState_Release(state);
  });
  if (thrown) std::rethrow_exception(thrown);
}

Duration to_duration(std::optional<double> seconds) {
  constexpr double century = 3.2e9;
  if (!seconds || *seconds >= century) return forever;
  if (!(*seconds >= 0)) throw nb::value_error("a time must be a number of seconds from zero up");
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(*seconds));
}

void WorldAccess::check() const {
  if (!is_mine()) throw std::runtime_error("another thread is running this simulated world");
}

void WorldAccess::run(const std::function<void()>& call) {
  check();
  // A task stays inside its call while it waits, also when the world has stopped.
  const bool is_outermost = calling_back != this;
  is_running_ |= is_outermost;
  holder_ = {};
  const ScopeExit back([&] {
    is_running_ &= !is_outermost;
    holder_ = std::this_thread::get_id();
  });
  without_gil(call);
}

void WorldAccess::call_back(const std::function<void()>& call) {
  with_gil([&] {
    holder_ = std::this_thread::get_id();
    const ScopeExit back([this, outer = std::exchange(calling_back, this)] {
      holder_ = {};
      calling_back = outer;
    });
    call();
  });
}

}  // namespace keel::python
