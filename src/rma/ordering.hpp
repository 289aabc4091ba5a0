// The tables behind fence and flush.
#pragma once

#include "proto/runtime.hpp"

namespace keel::detail {

/// What the last fence of an endpoint still holds back. The target takes packets in order, so only
/// two things can be overtaken: a get, whose bytes are read late, and an operation on another path.
struct RmaFence {
  static constexpr std::string_view name = "RMA fence";

  enum class State : std::uint8_t { idle, awaiting_gets, awaiting_paths };
  enum class Event : std::uint8_t {
    fence,          // the first operation after a fence has reached the front of the queue
    gets_answered,  // no get by packets is outstanding
    settled,        // all that has left the queue has taken effect
    next,           // the operation at the front asks whether it may go
  };
  enum class Action : std::uint8_t { none, issue, hold, issue_unless_overtaking };

  static constexpr auto rows = std::to_array<Transition<State, Event, Action>>({
      KEEL_ROW(idle, fence, awaiting_gets, none),
      KEEL_ROW(idle, next, idle, issue),

      KEEL_ROW(awaiting_gets, gets_answered, awaiting_paths, none),
      KEEL_ROW(awaiting_gets, next, awaiting_gets, hold),

      KEEL_ROW(awaiting_paths, fence, awaiting_gets, none),
      KEEL_ROW(awaiting_paths, settled, idle, none),
      KEEL_ROW(awaiting_paths, next, awaiting_paths, issue_unless_overtaking),
  });
};

class FenceOrder {
 public:
  void post_fence() noexcept { ++posted_; }
  [[nodiscard]] std::uint64_t fences_posted() const noexcept { return posted_; }
  /// Whether no fence stands between an operation that is posted now and its target.
  [[nodiscard]] bool is_clear() const noexcept {
    return state_ == State::idle && passed_ == posted_;
  }

  /// What to do with the operation at the front of the queue.
  [[nodiscard]] RmaFence::Action admit(const Runtime& runtime, Endpoint endpoint,
                                       std::uint64_t fences_before, bool has_gets,
                                       bool is_settled) {
    const auto step = [&](Event event) { return runtime.step<RmaFence>(state_, event, endpoint); };
    if (std::exchange(passed_, fences_before) != fences_before && state_ != State::awaiting_gets) {
      step(Event::fence);
    }
    if (state_ == State::awaiting_gets && !has_gets) step(Event::gets_answered);
    if (state_ == State::awaiting_paths && is_settled) step(Event::settled);
    return step(Event::next);
  }

 private:
  using State = RmaFence::State;
  using Event = RmaFence::Event;

  std::uint64_t posted_ = 0;
  std::uint64_t passed_ = 0;
  State state_ = State::idle;
};

/// Whether a flush must ask the target. Puts, and atomics that fetch nothing, get no reply of their
/// own, but the reply to any later operation on the same path confirms them.
struct RmaFlush {
  static constexpr std::string_view name = "RMA flush";

  enum class State : std::uint8_t { idle, unconfirmed };
  enum class Event : std::uint8_t {
    wrote,  // an operation has gone out that gets no reply
    asked,  // an operation has gone out whose reply confirms all before it
    flush,
    lost,  // the endpoint has ended
  };
  enum class Action : std::uint8_t { none, ask, report_unknown };

  static constexpr auto rows = std::to_array<Transition<State, Event, Action>>({
      KEEL_ROW(idle, wrote, unconfirmed, none),
      KEEL_ROW(idle, asked, idle, none),
      KEEL_ROW(idle, flush, idle, none),
      KEEL_ROW(idle, lost, idle, none),

      KEEL_ROW(unconfirmed, wrote, unconfirmed, none),
      KEEL_ROW(unconfirmed, asked, idle, none),
      KEEL_ROW(unconfirmed, flush, unconfirmed, ask),
      KEEL_ROW(unconfirmed, lost, idle, report_unknown),
  });
};

/// The packet path and the NIC path each have one.
class FlushState {
 public:
  FlushState(const Runtime& runtime, Endpoint endpoint) noexcept
      : runtime_(runtime), endpoint_(endpoint) {}

  [[nodiscard]] bool is_confirmed() const noexcept { return state_ == RmaFlush::State::idle; }
  RmaFlush::Action fire(RmaFlush::Event event) {
    return runtime_.step<RmaFlush>(state_, event, endpoint_);
  }
  [[nodiscard]] bool must_ask() { return fire(RmaFlush::Event::flush) == RmaFlush::Action::ask; }
  /// The endpoint has ended. True if that leaves the outcome of a write unknown.
  [[nodiscard]] bool lose() {
    return fire(RmaFlush::Event::lost) == RmaFlush::Action::report_unknown;
  }

 private:
  const Runtime& runtime_;
  Endpoint endpoint_;
  RmaFlush::State state_ = RmaFlush::State::idle;
};

}  // namespace keel::detail
