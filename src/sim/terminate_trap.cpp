// Shares the process's one terminate handler among the threads that have a trap.
#include "sim/terminate_trap.hpp"

#include <atomic>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <utility>

namespace keel::detail::sim {
namespace {

std::mutex traps_mutex;
int trap_count = 0;
std::atomic<std::terminate_handler> programs_handler = nullptr;

thread_local bool has_trap = false;
thread_local std::function<void()> own_trap;

[[noreturn]] void on_terminate() {
  if (has_trap) own_trap();
  if (const std::terminate_handler handler = programs_handler.load()) handler();
  std::abort();
}

}  // namespace

void set_terminate_trap(std::function<void()> trap) {
  own_trap = std::move(trap);
  const std::lock_guard lock(traps_mutex);
  if (!std::exchange(has_trap, true)) ++trap_count;
  if (std::get_terminate() == on_terminate) return;
  programs_handler = std::get_terminate();
  std::set_terminate(on_terminate);
}

void clear_terminate_trap() {
  if (!std::exchange(has_trap, false)) return;
  const std::lock_guard lock(traps_mutex);
  if (--trap_count == 0 && std::get_terminate() == on_terminate) {
    std::set_terminate(programs_handler);
  }
}

}  // namespace keel::detail::sim
