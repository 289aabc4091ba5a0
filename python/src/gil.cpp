// Releases and retakes the GIL.
#include "gil.hpp"

#include <pthread.h>

#include <exception>
#include <utility>

#include "util/scope.hpp"

namespace keel::python {
namespace {

unsigned forks = 0;  // a child changes it while it has one thread
thread_local const Turn* calling_back = nullptr;
std::optional<std::thread::id> exiting_thread;
[[maybe_unused]] const int counts_forks = pthread_atfork(nullptr, nullptr, [] {
  ++forks;
  exiting_thread.reset();
});

}  // namespace

unsigned fork_count() noexcept { return forks; }

void note_exit() noexcept { exiting_thread = std::this_thread::get_id(); }

void check_exit() {
  if (!exiting_thread || exiting_thread == std::this_thread::get_id()) return;
  PyErr_SetNone(PyExc_SystemExit);
  throw nb::python_error();
}

void without_gil(const std::function<void()>& call) {
  try {
    const nb::gil_scoped_release released;
    call();
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    PyErr_SetNone(nb::module_::import_("keel._errors").attr("Crashed").ptr());
    throw nb::python_error();
  }
}

Duration to_duration(std::optional<double> seconds) {
  constexpr double century = 3.2e9;
  if (!seconds || *seconds >= century) return forever;
  if (!(*seconds >= 0)) throw nb::value_error("a time must be a number of seconds from zero up");
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(*seconds));
}

void Turn::check() const {
  if (!is_mine()) throw std::runtime_error("another thread is running this simulated world");
}

void Turn::run(const std::function<void()>& call) {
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

void Turn::call_back(const std::function<void()>& call) {
  const nb::gil_scoped_acquire held;
  holder_ = std::this_thread::get_id();
  const ScopeExit back([this, outer = std::exchange(calling_back, this)] {
    holder_ = {};
    calling_back = outer;
  });
  call();
}

}  // namespace keel::python
