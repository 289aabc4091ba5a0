// The timers are the nodes of a search tree, so starting one needs no memory.
#include "base/timers.hpp"

namespace keel::detail {

void Timer::start(TimerQueue& queue, TimePoint when, void* owner, void (*call)(void*)) noexcept {
  stop();
  when_ = when;
  sequence_ = queue.started_++;
  owner_ = owner;
  call_ = call;
  queue_ = &queue;
  if (queue.empty() || queue.timers_.rbegin()->when_ <= when) return queue.timers_.push_back(*this);
  queue.timers_.insert(*this);
}

void Timer::remove() noexcept {
  queue_->timers_.erase(queue_->timers_.iterator_to(*this));
  queue_ = nullptr;
}

std::size_t TimerQueue::expire(TimePoint now) {
  note_time(now);
  const std::uint64_t started_before = started_;
  std::size_t fired = 0;
  while (!empty() && next() <= now && timers_.begin()->sequence_ < started_before) {
    Timer& timer = *timers_.begin();
    timer.remove();
    timer.call_(timer.owner_);
    ++fired;
  }
  return fired;
}

}  // namespace keel::detail
