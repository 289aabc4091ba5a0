// Wakes a sleeping peer, and lets this side sleep. No wake-up is lost, and two busy peers need no
// memory fence.
//
// Each side stores (a record, or "asleep") and then loads what the other stores, which needs a
// fence on both sides. While a consumer is `polling`, its producer leaves the fence out, and the
// consumer makes up for that with a global barrier before it sleeps.
#pragma once

#include <atomic>
#include <cstddef>

#include "base/descriptor.hpp"
#include "base/list.hpp"
#include "base/timers.hpp"
#include "transports/shm/layout.hpp"
#include "util/non_movable.hpp"

namespace keel::detail::shm {

class Doorbell;

/// What the doorbells of one worker share.
struct DoorbellGroup {
  List<Doorbell> polling;  // one barrier serves them all
  bool has_barriers = false;
};

class Doorbell : public ListHook<Doorbell>, NonMovable {
 public:
  Doorbell(DoorbellGroup& group, TimerQueue& timers, const Descriptor& socket) noexcept
      : group_(group), timers_(timers), socket_(socket) {}

  void attach(Control& outgoing, Control& incoming) noexcept;
  void detach() noexcept;

  /// Call it after `Producer::publish`.
  void announce_record() {
    std::atomic_signal_fence(std::memory_order_seq_cst);  // pairs with `global_barrier`
    if (outgoing_->state.load(std::memory_order_relaxed) != ConsumerState::polling) wake_consumer();
  }
  /// Call it after `Consumer::report`.
  void announce_room();

  /// Counts records received. After many with no sleep, the producer may omit its fences.
  void count_records(std::size_t count) noexcept {
    records_ += count;
    if (records_ >= records_before_polling && !is_linked()) [[unlikely]] {
      start_polling();
    }
  }

  /// If true, any record that the next `Consumer::peek` misses will ring the doorbell.
  [[nodiscard]] bool ask_for_records() noexcept;
  /// Any report that the next `Producer::consumer_has_moved` misses will ring the doorbell.
  void ask_for_room() noexcept;

 private:
  // A barrier takes as long as some hundred fences, and interrupts other processes.
  static constexpr std::size_t records_before_polling = 1024;

  void wake_consumer();
  void ring();
  void start_polling() noexcept;
  [[nodiscard]] bool stop_all_polling() noexcept;

  Control* outgoing_ = nullptr;
  Control* incoming_ = nullptr;
  std::size_t records_ = 0;
  DoorbellGroup& group_;
  TimerQueue& timers_;
  const Descriptor& socket_;
  Timer retry_;
};

}  // namespace keel::detail::shm
