// The rules that keep Python and Keel from deadlocking each other, and from running into a fork or
// the interpreter's exit. No handler of a real worker takes the GIL or touches a Python object, so
// a thread may wait for a worker's lock while it holds the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <optional>
#include <thread>

#include "keel/operations.hpp"

namespace keel::python {

namespace nb = nanobind;

/// How many forks lie between the process that loaded the module and this one.
[[nodiscard]] unsigned fork_count() noexcept;

/// The interpreter is about to end. From now on, a thread other than the caller's gets `SystemExit`
/// instead of waiting, since it could not take the GIL again.
void note_exit() noexcept;
void check_exit();

/// Runs `call` without the GIL. What unwinds a simulated task comes out as `keel.sim.Crashed`.
void without_gil(const std::function<void()>& call);
/// Runs `call` with the GIL, on any thread.
void with_gil(const std::function<void()>& call);

/// `None` is for ever.
[[nodiscard]] Duration to_duration(std::optional<double> seconds);
[[nodiscard]] inline double to_seconds(Duration time) {
  return std::chrono::duration<double>(time).count();
}

/// A simulated world has no lock, and passes control between threads itself. While it runs, only
/// the thread that it has given control may call it. The GIL guards this object.
class WorldAccess {
 public:
  [[nodiscard]] bool is_running() const noexcept { return is_running_; }
  [[nodiscard]] bool is_mine() const noexcept {
    return !is_running() || holder_ == std::this_thread::get_id();
  }
  void check() const;
  /// As `without_gil`, for a call into the world.
  void run(const std::function<void()>& call);
  /// Calls Python from inside `run`, on any of the world's threads.
  void call_back(const std::function<void()>& call);

 private:
  bool is_running_ = false;
  std::thread::id holder_;
};

}  // namespace keel::python
