// Chooses the next QP to run, and runs the device's thread while the program makes no calls.
#include <csignal>

#include "verbs_model/model.hpp"

namespace verbs_model {
namespace {

using Place = QueuePair::Place;

constexpr std::uint64_t most_steps_at_once = 16;
// The thread naps while there is traffic, since a wake-up for each request would cost more than
// the request does.
constexpr std::chrono::microseconds nap{200};
constexpr int naps_before_sleep = 10;

void publish_readiness(Scheduler& scheduler) {
  scheduler.busy.store(!scheduler.ready.empty(), std::memory_order_relaxed);
  if (scheduler.ready.empty()) {
    scheduler.awaited = false;
  } else if (std::exchange(scheduler.asleep, false) && scheduler.running) {
    scheduler.wake.notify_one();
  }
}

void step(Scheduler& scheduler) {
  const std::size_t index = random_below(scheduler.ready.size());
  QueuePair& pair = *scheduler.ready[index];
  if (has_work(pair)) advance(pair);  // which can only append to the list
  if (has_work(pair) && pair.stall == Stall::none) return;
  scheduler.ready[index] = scheduler.ready.back();
  scheduler.ready.pop_back();
  pair.place = has_work(pair) ? Place::stalled : Place::idle;
  if (pair.place == Place::idle) return;
  scheduler.stalled.push_back(&pair);
  scheduler.next_timeout = std::min(scheduler.next_timeout, pair.give_up_at);
}

void* work_unattended(void* /*unused*/) {
  Scheduler& scheduler = model().scheduler;
  std::unique_lock lock(model().mutex);
  for (int naps = 0; scheduler.running;) {
    if (Clock::now() >= scheduler.next_timeout) retry_stalled();
    const bool driven = std::exchange(scheduler.driven, false);
    if (driven || !scheduler.ready.empty()) naps = 0;
    if (!scheduler.ready.empty() && (!driven || scheduler.awaited)) {
      run_steps(most_steps_at_once);
      if (!scheduler.contended.exchange(false, std::memory_order_relaxed)) continue;
    }
    scheduler.asleep = ++naps > naps_before_sleep;
    if (!scheduler.asleep) {
      scheduler.wake.wait_for(lock, nap);
    } else if (scheduler.next_timeout == Clock::time_point::max()) {
      scheduler.wake.wait(lock);
    } else {
      scheduler.wake.wait_until(lock, Clock::time_point(scheduler.next_timeout));
    }
    scheduler.asleep = false;
  }
  return nullptr;
}

}  // namespace

void schedule(QueuePair& pair) {
  if (pair.place != Place::idle || !has_work(pair)) return;
  pair.place = Place::ready;
  model().scheduler.ready.push_back(&pair);
  publish_readiness(model().scheduler);
}

void unschedule(QueuePair& pair) {
  std::erase(model().scheduler.ready, &pair);
  std::erase(model().scheduler.stalled, &pair);
  pair.place = Place::idle;
  publish_readiness(model().scheduler);
}

void retry_stalled(std::optional<Stall> reason) {
  if (!reason) model().scheduler.next_timeout = Clock::time_point::max();
  std::erase_if(model().scheduler.stalled, [&](QueuePair* pair) {
    if (reason && pair->stall != reason) return false;
    pair->place = Place::idle;
    schedule(*pair);
    return true;
  });
}

void run_steps(std::uint64_t steps) {
  Scheduler& scheduler = model().scheduler;
  for (; steps > 0 && !scheduler.ready.empty(); --steps) step(scheduler);
  publish_readiness(scheduler);
}

void work_inline(unsigned quarters) {
  if (model().scheduler.ready.empty() || random_below(4) >= quarters) return;
  model().scheduler.driven = true;
  run_steps(1 + random_below(most_steps_at_once));
}

void hurry() {
  Scheduler& scheduler = model().scheduler;
  if (scheduler.ready.empty() || !scheduler.running) return;
  scheduler.awaited = true;
  scheduler.wake.notify_one();
}

int start_thread() {
  Scheduler& scheduler = model().scheduler;
  if (scheduler.running) return 0;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const int error = pthread_create(&scheduler.thread, nullptr, work_unattended, nullptr);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  scheduler.running = error == 0;
  return error;
}

void stop_thread() {
  Scheduler& scheduler = model().scheduler;
  {
    const Lock lock;
    if (!std::exchange(scheduler.running, false)) return;
    scheduler.wake.notify_one();
  }
  pthread_join(scheduler.thread, nullptr);
}

}  // namespace verbs_model
