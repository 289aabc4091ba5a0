// Tells a peer that is running in a step from one that the kernel has taken off its core.
#include "transports/shm/quiesce.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <optional>
#include <string_view>
#include <thread>

#include "base/error.hpp"
#include "base/store_gate.hpp"
#include "transports/shm/barrier.hpp"
#include "transports/shm/peer.hpp"

namespace keel::detail::shm {
namespace {

constexpr std::chrono::microseconds spin_time{20};
constexpr std::chrono::microseconds first_pause{100};
constexpr std::chrono::microseconds later_pause{1000};
// A thread on a core is charged for its time within this many looks, at the coarsest clock tick.
constexpr int most_idle_looks = 40;
// It bounds the wait for a peer that has left its step for a signal handler, and stays in the
// kernel there.
constexpr int most_looks = 1000;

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

// A thread that cannot be seen is reported as runnable, with no time used.
ThreadState look_at_thread(pid_t pid, std::uint32_t thread) noexcept {
  std::array<char, 64> path{};
  fmt::format_to_n(path.data(), path.size() - 1, "/proc/{}/task/{}/stat", pid, thread);
  std::array<char, 512> text{};
  (void)try_allocating([&] {
    const Descriptor file =
        Descriptor::open([&] { return open(path.data(), O_RDONLY | O_CLOEXEC); });
    if (file && read(file.get(), text.data(), text.size() - 1) < 0) text = {};
  });
  // proc(5): field 2 is the name in parentheses, 3 the state, and 14 and 15 the times.
  std::string_view rest(text.data());
  ThreadState state;
  std::size_t space = rest.rfind(") ");
  if (space != std::string_view::npos) ++space;
  for (int field = 3; field <= 15 && space != std::string_view::npos; ++field) {
    rest.remove_prefix(space + 1);
    if (field == 3) state.is_runnable = rest.starts_with('R');
    if (field == 14) std::from_chars(rest.data(), rest.data() + rest.size(), state.user_ticks);
    if (field == 15) std::from_chars(rest.data(), rest.data() + rest.size(), state.system_ticks);
    space = rest.find(' ');
  }
  return state;
}

// Pairs with the store in `StoreGuard::Step`. Where `membarrier` was refused from the start, the
// peer runs fences of its own. Where it has been forbidden since, time lets that store land.
void order_peers_steps() noexcept {
  if (!global_barrier()) std::this_thread::sleep_for(first_pause);
}

}  // namespace

void StoreQuiescer::quiesce() noexcept {
  full_fence();  // pairs with the fence in `ShmLane::store_gate`
  if (!peer_stores()) return;
  order_peers_steps();
  wait_out_step();
}

void StoreQuiescer::quiesce_all(List<StoreQuiescer>& all) noexcept {
  full_fence();  // pairs with the fence in `ShmLane::store_gate`
  if (std::none_of(all.begin(), all.end(), [](auto& each) { return each.peer_stores(); })) return;
  order_peers_steps();
  for (StoreQuiescer& each : all) each.wait_out_step();
}

bool StoreQuiescer::peer_stores() const noexcept {
  return peer_->stores.load(std::memory_order_relaxed) != 0;
}

// Pairs with the store that ends a `StoreGuard::Step`.
bool StoreQuiescer::is_in(std::uint64_t step) const noexcept {
  return peer_->step.load(std::memory_order_acquire) == step;
}

void StoreQuiescer::wait_out_step() noexcept {
  const std::uint64_t step = peer_->step.load(std::memory_order_acquire);  // as in `is_in`
  if (step == 0 || step == harmless_step_) return;
  const auto spin_end = std::chrono::steady_clock::now() + spin_time;
  while (is_in(step) && std::chrono::steady_clock::now() < spin_end) continue;
  if ((step & StoreGate::awaited_step) != 0 && pid_ == getpid()) {
    while (is_in(step)) std::this_thread::sleep_for(first_pause);
  }
  if (is_in(step)) watch_thread(step);
  harmless_step_ = step;
}

// A step needs microseconds of a core. It lasts longer only if its thread is off the core, and will
// restart; or is in a page fault, and uses system time; or has left it for a signal handler.
void StoreQuiescer::watch_thread(std::uint64_t step) const noexcept {
  const bool is_visible = pid_ != 0 && is_own_proc();
  const auto look = [&] {
    return is_visible ? look_at_thread(pid_, static_cast<std::uint32_t>(step)) : ThreadState();
  };
  const ThreadState first = look();
  ThreadState last = first;
  for (int looks = 0, idle_looks = 0; looks < most_looks && idle_looks < most_idle_looks; ++looks) {
    if (peer_is_gone(socket_, exit_descriptor_)) return;
    std::this_thread::sleep_for(looks == 0 ? first_pause : later_pause);
    if (!is_in(step)) return;
    const ThreadState now = look();
    // A thread changes its state just before it leaves the core, so one look would not do.
    if (!last.is_runnable && !now.is_runnable) return;
    if (now.user_ticks > first.user_ticks + 2) return;
    idle_looks = now.system_ticks == last.system_ticks ? idle_looks + 1 : 0;
    last = now;
    // If a hypervisor has paused the peer's core, this waits until it runs again.
    (void)global_barrier();
  }
}

}  // namespace keel::detail::shm
