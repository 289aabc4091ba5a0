// Timers, kept in order of expiry. The time is passed in, so that it can be virtual.
#pragma once

#include <algorithm>
#include <boost/intrusive/set.hpp>
#include <cstddef>
#include <cstdint>

#include "keel/operations.hpp"
#include "util/non_movable.hpp"

namespace keel::detail {

/// `now + delay`, or `TimePoint::max()` if that would overflow.
[[nodiscard]] inline TimePoint after(TimePoint now, Duration delay) noexcept {
  if (delay <= Duration::zero()) return now;
  return delay >= TimePoint::max() - now ? TimePoint::max() : now + delay;
}

class TimerQueue;

using TimerHook =
    boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>,
                                    boost::intrusive::optimize_size<true>>;

/// A call to make at some time. Starting it cannot fail, and destroying it stops it.
class Timer : NonMovable, public TimerHook {
 public:
  Timer() noexcept {}  // NOLINT(modernize-use-equals-default): idle timers write one field only
  ~Timer() { stop(); }

  /// Calls `(owner.*Method)()` at `when`, in place of whatever was set before.
  template <auto Method, class Owner>
  void start(TimerQueue& queue, TimePoint when, Owner& owner) noexcept {
    start(queue, when, &owner, [](void* self) { (static_cast<Owner*>(self)->*Method)(); });
  }
  void start(TimerQueue& queue, TimePoint when, void* owner, void (*call)(void*)) noexcept;

  void stop() noexcept {
    if (running()) remove();
  }
  [[nodiscard]] bool running() const noexcept { return queue_ != nullptr; }

 private:
  friend class TimerQueue;
  void remove() noexcept;

  TimerQueue* queue_ = nullptr;
  // The rest has a value only while the timer runs.
  TimePoint when_;
  std::uint64_t sequence_;
  void* owner_;
  void (*call_)(void*);
};

/// It must outlive its timers. Timers with the same expiry fire in the order started.
class TimerQueue : NonMovable {
 public:
  /// The earliest expiry, or `TimePoint::max()` if no timer runs.
  [[nodiscard]] TimePoint next() const noexcept {
    return empty() ? TimePoint::max() : timers_.begin()->when_;
  }
  [[nodiscard]] bool empty() const noexcept { return timers_.empty(); }

  /// Fires the timers that are due, and returns how many. Those that they start wait for the next
  /// call.
  std::size_t expire(TimePoint now);

  /// The latest time passed in, for fast paths that cannot afford to read a clock.
  [[nodiscard]] TimePoint recent_time() const noexcept { return recent_time_; }
  void note_time(TimePoint now) noexcept { recent_time_ = std::max(recent_time_, now); }

 private:
  friend class Timer;

  struct IsEarlier {
    bool operator()(const Timer& one, const Timer& other) const noexcept {
      return one.when_ < other.when_;
    }
  };

  boost::intrusive::multiset<Timer, boost::intrusive::compare<IsEarlier>> timers_;
  std::uint64_t started_ = 0;
  TimePoint recent_time_;
};

}  // namespace keel::detail
