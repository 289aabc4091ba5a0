// The thread checks once a tick, and takes over if the client has not polled for a whole tick.
#include "ofi/progress_thread.hpp"

#include <pthread.h>

#include "ofi/domain.hpp"
#include "util/signals.hpp"

namespace keel::ofi {
namespace {

constexpr std::chrono::milliseconds tick{1};
constexpr int idle_ticks_before_ending = 100;

}  // namespace

ProgressThread::~ProgressThread() {
  if (!thread_.joinable()) return;
  is_stopping_ = true;
  domain_.lock();
  domain_.unlock();  // which wakes the thread
  thread_.join();
}

bool ProgressThread::start() noexcept {
  const int error = error_of([this] {
    const std::lock_guard lock(mutex_);
    if (is_running_) return;
    if (thread_.joinable()) thread_.join();
    const BlockedSignals inherited(fault_signals);
    thread_ = std::thread([this] { run(); });
    is_running_ = true;
  });
  return error == 0;
}

bool ProgressThread::ends() {
  const std::lock_guard lock(mutex_);
  is_running_ = is_needed();
  return !is_running_;
}

void ProgressThread::run() {
  prepare_to_throw();
  pthread_setname_np(pthread_self(), "keel-fi");
  for (int idle_ticks = 0; !is_stopping_;) {
    const std::uint64_t polls = domain_.polls();
    std::this_thread::sleep_for(tick);
    idle_ticks = is_needed() ? 0 : idle_ticks + 1;
    if (idle_ticks >= idle_ticks_before_ending && ends()) return;
    // After a failure, such as a lack of descriptors, it tries again at the next tick.
    if (idle_ticks == 0 && domain_.polls() == polls) error_of([this] { take_over(); });
  }
}

// Returns when the client has polled, or the demand has ended.
void ProgressThread::take_over() {
  domain_.lock();
  const ScopeExit unlock([this] { domain_.unlock_and_restore_bias(); });
  while (is_needed()) {
    const bool was_busy = domain_.progress() > 0;
    const std::uint64_t polls = domain_.polls();
    if (was_busy) {
      domain_.unlock();
      domain_.lock();
    } else if (is_needed()) {
      domain_.sleep(never);
    }
    if (domain_.polls() != polls) return;
  }
}

}  // namespace keel::ofi
