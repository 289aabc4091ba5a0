// The optional thread that drives a worker while its program does not.
#include <algorithm>

#include "base/thread.hpp"
#include "core/progress/progress_loop.hpp"

namespace keel::detail {

std::optional<Error> ProgressLoop::start_progress_thread(const std::function<void()>& free_worker) {
  const std::lock_guard lock(*this);
  auto thread = start_thread("keel-progress", [this, free_worker] {
    if (run_progress_thread()) free_worker();
  });
  if (!thread) return thread.error();
  progress_thread_ = std::move(thread).value();
  return std::nullopt;
}

std::thread ProgressLoop::take_progress_thread() {
  {
    const std::lock_guard idle(stopping_mutex_);
    is_thread_stopping_ = true;
  }
  stopping_.notify_all();
  awoken_.notify_all();
  wake_sleeper();
  return std::move(progress_thread_);
}

void ProgressLoop::hand_over() {
  awoken_.notify_all();
  wake_sleeper();
  if (calls_ != 0 || progress_thread_.get_id() != std::this_thread::get_id()) return;
  frees_itself_ = true;
  progress_thread_.detach();
}

// Waits for a tick, and for as long as the program drives the worker in each. Asking for the lock
// would make a spinning wait give it up, which costs a large transfer a tenth of its speed.
void ProgressLoop::stand_by(Duration tick) {
  std::uint64_t seen = drives_.load(std::memory_order_relaxed);
  unlock();
  for (std::unique_lock idle(stopping_mutex_);
       !stopping_.wait_for(idle, tick, [this] { return is_thread_stopping_; });) {
    const std::uint64_t drives = drives_.load(std::memory_order_relaxed);
    if (std::exchange(seen, drives) == drives) break;
  }
  lock();
}

// While the program makes calls, the thread looks in once a tick, and so stays out of its way. Once
// a whole tick has passed with none, it serves each event at once. While an event loop waits on the
// descriptor and leaves the thread nothing to do, it looks in ever more seldom. Returns true if a
// handler on this thread has destroyed the worker, and nobody else is left to free it.
bool ProgressLoop::run_progress_thread() {
  constexpr std::chrono::milliseconds tick{1};
  constexpr int most_ticks = 16;
  int ticks = 1;
  std::unique_lock lock(*this);
  bool is_alone = false;
  while (!stopped_) {
    const std::size_t events = has_sleeper_ ? 0 : progress();
    has_unreported_events_ |= events != 0;
    if (stopped_) break;
    if (events != 0) wake_sleeper();  // a foreign event loop
    const std::uint64_t own_entry = entries_ + 1;
    if (has_sleeper_) {
      awoken_.wait(lock);
    } else if (!is_alone || event_loop_ != std::thread::id()) {
      const bool is_needless = events == 0 && event_loop_ != std::thread::id();
      ticks = is_needless ? std::min(2 * ticks, most_ticks) : 1;
      stand_by(ticks * tick);
    } else if (events != 0 || !arm()) {
      let_others_in(true);
    } else {
      sleep_armed(TimePoint::max());
    }
    is_alone = entries_ == own_entry;
  }
  return frees_itself_;
}

}  // namespace keel::detail
