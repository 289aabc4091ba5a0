// Finds out whether a peer's store step is running, or the kernel has descheduled its thread.
#include "transports/shm/quiesce.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <optional>
#include <string_view>
#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "mem/store_gate.hpp"
#include "transports/shm/barrier.hpp"
#include "transports/shm/peer.hpp"

namespace keel::detail::shm {
namespace {

constexpr std::chrono::microseconds spin_time{20};
constexpr std::chrono::microseconds first_pause{100};
constexpr std::chrono::microseconds later_pause{1000};
// A thread on a core is charged for its time within this many polls, at the coarsest clock tick.
constexpr int most_idle_polls = 40;
// Polls of /proc tell nothing about a thread that is hidden there, or that stays busy in the
// kernel. This many take over a second. A step can outlast them only in one page fault that neither
// sleeps nor is preempted. Without a bound, a peer's signal handler could block the owner for ever.
constexpr int most_polls_for_a_step = 1000;

struct ThreadState {
  bool is_runnable = true;
  std::uint64_t user_ticks = 0;
  std::uint64_t system_ticks = 0;
};

// False if /proc is that of another PID namespace, where the peer's number means another process.
bool is_own_proc() noexcept {
  std::array<char, 16> link{};
  const ssize_t size = readlink("/proc/self", link.data(), link.size());
  pid_t pid = 0;
  if (size > 0) std::from_chars(link.data(), link.data() + size, pid);
  return pid == getpid();
}

// Nothing if the thread cannot be seen.
std::optional<ThreadState> read_thread_state(pid_t pid, std::uint32_t thread) noexcept {
  std::array<char, 64> path{};
  (void)std::snprintf(path.data(), path.size(), "/proc/%d/task/%u/stat", pid, thread);
  std::array<char, 512> text{};
  (void)try_allocating([&] { (void)read_file(path.data(), {text.data(), text.size() - 1}); });
  // proc(5): field 2 is the name in parentheses, 3 the state, and 14 and 15 the times.
  std::string_view rest(text.data());
  ThreadState state;
  std::size_t space = rest.rfind(") ");
  if (space == std::string_view::npos) return std::nullopt;
  ++space;
  for (int field = 3; field <= 15 && space != std::string_view::npos; ++field) {
    rest.remove_prefix(space + 1);
    if (field == 3) state.is_runnable = rest.starts_with('R');
    if (field == 14) std::from_chars(rest.data(), rest.data() + rest.size(), state.user_ticks);
    if (field == 15) std::from_chars(rest.data(), rest.data() + rest.size(), state.system_ticks);
    space = rest.find(' ');
  }
  return state;
}

// Pairs with the store in `StoreGuard::Step`. If `membarrier` was refused from the start, the peer
// runs its own fences. If it has been forbidden since, a short sleep lets that store arrive.
void order_peers_steps() noexcept {
  if (!global_barrier()) std::this_thread::sleep_for(first_pause);
}

}  // namespace

void StoreQuiescer::quiesce() noexcept {
  full_fence();  // pairs with the fence in `ShmLane::store_gate`
  if (!peer_stores()) return;
  order_peers_steps();
  await_step();
}

void StoreQuiescer::quiesce_all(List<StoreQuiescer>& all) noexcept {
  full_fence();  // pairs with the fence in `ShmLane::store_gate`
  if (std::none_of(all.begin(), all.end(), [](auto& each) { return each.peer_stores(); })) return;
  order_peers_steps();
  for (StoreQuiescer& each : all) each.await_step();
}

bool StoreQuiescer::peer_stores() const noexcept {
  return peer_->stores.load(std::memory_order_relaxed) != 0;
}

// Pairs with the store that ends a `StoreGuard::Step`.
bool StoreQuiescer::is_in(std::uint64_t step) const noexcept {
  return peer_->step.load(std::memory_order_acquire) == step;
}

// Even a step that an earlier call found descheduled is awaited again. It keeps its value when it
// resumes, and may have passed its checks since.
void StoreQuiescer::await_step() noexcept {
  const std::uint64_t step = peer_->step.load(std::memory_order_acquire);  // as in `is_in`
  if (step == 0) return;
  const auto spin_end = std::chrono::steady_clock::now() + spin_time;
  while (is_in(step) && std::chrono::steady_clock::now() < spin_end) continue;
  if ((step & StoreGate::awaited_step) != 0 && pid_ == getpid()) {
    while (is_in(step)) std::this_thread::sleep_for(first_pause);
  }
  // A stopped thread that cannot be seen must not cost a second for each region.
  const int most_polls = step == overdue_step_ ? most_idle_polls : most_polls_for_a_step;
  if (!is_in(step) || poll_thread(step, most_polls)) return;
  overdue_step_ = step;
  warn_once(log_level_,
            "a peer on this host has stayed in the middle of a store to mapped memory for over a "
            "second, and /proc does not show why; the memory is taken back, on the assumption "
            "that the kernel has interrupted that store");
}

// A step needs microseconds of a core. It lasts longer only if its thread is off the core, and will
// restart; or is in a page fault, and uses system time; or has left it for a signal handler.
// False if the polls have run out with no evidence that the step is over or will restart.
bool StoreQuiescer::poll_thread(std::uint64_t step, int most_polls) const noexcept {
  const bool is_visible = pid_ != 0 && is_own_proc();
  const auto read_state = [&] {
    return is_visible ? read_thread_state(pid_, static_cast<std::uint32_t>(step)) : std::nullopt;
  };
  std::optional<ThreadState> last = read_state();
  std::uint64_t used_user_ticks = 0;
  for (int polls = 0, idle_polls = 0; polls < most_polls; ++polls) {
    if (peer_is_gone(socket_, exit_descriptor_)) return true;
    std::this_thread::sleep_for(polls == 0 ? first_pause : later_pause);
    if (!is_in(step)) return true;
    const std::optional<ThreadState> now = read_state();
    if (last && now) {
      // A thread changes its state just before it leaves the core, so one poll would not do.
      if (!last->is_runnable && !now->is_runnable) return true;
      used_user_ticks += now->user_ticks - last->user_ticks;
      idle_polls = now->system_ticks == last->system_ticks ? idle_polls + 1 : 0;
      if (used_user_ticks > 2 || idle_polls == most_idle_polls) return true;
    }
    last = now;
    // If a hypervisor has paused the peer's core, this waits until it runs again.
    (void)global_barrier();
  }
  return false;
}

}  // namespace keel::detail::shm
