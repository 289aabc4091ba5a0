// A binary heap whose timers know their position, so that stopping one needs no search.
#include "base/timers.hpp"

namespace keel::detail {

void Timer::start(TimerQueue& queue, TimePoint when, void* owner, void (*call)(void*)) {
  stop();
  owner_ = owner;
  call_ = call;
  queue.insert(*this, when);
  queue_ = &queue;
}

void Timer::remove() noexcept {
  queue_->erase(position_);
  queue_ = nullptr;
}

std::size_t TimerQueue::expire(TimePoint now) {
  note_time(now);
  const std::uint64_t started_before = started_;
  std::size_t fired = 0;
  while (!heap_.empty() && heap_.front().when <= now && heap_.front().sequence < started_before) {
    Timer& timer = *heap_.front().timer;
    timer.remove();
    timer.call_(timer.owner_);
    ++fired;
  }
  return fired;
}

void TimerQueue::insert(Timer& timer, TimePoint when) {
  const Entry entry{when, started_++, &timer};
  const bool is_last = heap_.empty() || !entry.before(heap_[(heap_.size() - 1) / 2]);
  timer.position_ = heap_.size();
  heap_.push_back(entry);
  if (!is_last) settle(heap_.size() - 1, entry);
}

void TimerQueue::erase(std::size_t position) noexcept {
  if (position + 1 == heap_.size()) return heap_.pop_back();
  const Entry last = heap_.back();
  heap_.pop_back();
  settle(position, last);
}

// Moves the hole at `position` up or down to where `entry` belongs, and fills it.
void TimerQueue::settle(std::size_t position, Entry entry) noexcept {
  const auto fill_from = [&](std::size_t other) {
    heap_[position] = heap_[other];
    heap_[position].timer->position_ = position;
    position = other;
  };
  while (position > 0 && entry.before(heap_[(position - 1) / 2])) fill_from((position - 1) / 2);
  for (std::size_t child = 2 * position + 1; child < heap_.size(); child = 2 * position + 1) {
    if (child + 1 < heap_.size() && heap_[child + 1].before(heap_[child])) ++child;
    if (!heap_[child].before(entry)) break;
    fill_from(child);
  }
  heap_[position] = entry;
  entry.timer->position_ = position;
}

}  // namespace keel::detail
