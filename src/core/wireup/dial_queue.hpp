// Bounds how many of a worker's further lanes are being dialled with no answer yet. One broken link
// may hit thousands of bonds, whose dials would otherwise use up the descriptors and the CPU.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>

#include "base/list.hpp"
#include "base/timers.hpp"
#include "transports/platform.hpp"

namespace keel::detail {

/// Each has a queue of its own, so that dials on a dead path never hold up those on a good one.
enum class DialKind : std::uint8_t {
  first,       // the first in an outage, on a path that is not known to be silent
  retry,       // any other in an outage
  background,  // to fail back, or for a rail
};
inline constexpr std::size_t dial_kind_count = 3;

class DialQueue : NonMovable {
 public:
  /// A dial that holds a place.
  class Dial : public ListHook<Dial> {
   public:
    /// It has had its time, and others wait. It must leave its place.
    virtual void on_evicted() noexcept = 0;
    void leave_place() noexcept {
      if (queue_ != nullptr) std::exchange(queue_, nullptr)->leave(*this);
    }

   protected:
    ~Dial() = default;

   private:
    friend class DialQueue;
    DialQueue* queue_ = nullptr;
    TimePoint started_at_;
  };

  /// A bond that wants to dial.
  class Waiter : public ListHook<Waiter> {
   public:
    /// `try_enter` succeeds during this call.
    virtual void on_turn() noexcept = 0;

   protected:
    ~Waiter() = default;
  };

  DialQueue(Platform& platform, std::size_t pending_limit, DialKind kind) noexcept
      : platform_(platform), pending_limit_(pending_limit), kind_(kind) {}

  /// True if `waiter` may dial now. Otherwise its turn will come.
  [[nodiscard]] bool try_enter(Waiter& waiter) noexcept {
    if (&waiter == serving_ || (waiters_.empty() && count_ < place_count())) return true;
    if (!is_listed<Waiter>(waiter)) waiters_.push_back(waiter);
    if (!timer_.running()) serve_at(platform_.now());
    return false;
  }
  void add(Dial& dial) noexcept {
    dial.queue_ = this;
    dial.started_at_ = platform_.now();
    dials_.push_back(dial);
    ++count_;
  }

 private:
  /// A dial keeps its place for at least this long, and so for a round trip of almost any network.
  static constexpr std::chrono::milliseconds least_tenure{250};

  // All queues together take fewer descriptors than incoming handshakes may.
  [[nodiscard]] std::size_t place_count() noexcept {
    constexpr std::array<std::size_t, dial_kind_count> divisors{4, 2, 8};
    const std::size_t limit = std::min(pending_limit_, platform_.pending_room());
    return std::max<std::size_t>(limit / divisors.at(static_cast<std::size_t>(kind_)), 2);
  }

  void leave(Dial& dial) noexcept {
    unlist<Dial>(dial);
    --count_;
    if (!waiters_.empty()) serve_at(platform_.now());
  }
  void serve_at(TimePoint when) noexcept {
    timer_.start<&DialQueue::serve>(platform_.timers(), when, *this);
  }
  void serve() noexcept {
    platform_.overlook_timer();
    const TimePoint now = platform_.now();
    for (const std::size_t places = place_count(); !waiters_.empty();) {
      if (count_ < places) {
        serving_ = &waiters_.front();
        waiters_.pop_front();
        serving_->on_turn();
        serving_ = nullptr;
      } else if (const TimePoint due = dials_.front().started_at_ + least_tenure; due <= now) {
        dials_.front().on_evicted();
      } else {
        return serve_at(due);
      }
    }
  }

  Platform& platform_;
  std::size_t pending_limit_;
  DialKind kind_;
  std::size_t count_ = 0;  // of `dials_`
  List<Dial> dials_;       // the oldest first
  List<Waiter> waiters_;
  Waiter* serving_ = nullptr;
  Timer timer_;
};

}  // namespace keel::detail
