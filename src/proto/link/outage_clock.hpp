// Decides when an outage has lasted too long. `peer_timeout` counts from the last real progress,
// and is paused while a new connection only waits for a program to call `progress`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "keel/operations.hpp"

namespace keel::detail {

class OutageClock {
 public:
  enum class Verdict : std::uint8_t { pending, peer_is_gone, timed_out };

  explicit OutageClock(Duration peer_timeout) noexcept : timeout_(peer_timeout) {}

  /// The path has been silent for `silence`, and the flow is `acknowledged` up to that position.
  /// False if this only continues the last outage, whose time is up.
  [[nodiscard]] bool start(TimePoint now, Duration silence, std::uint64_t acknowledged) noexcept {
    const TimePoint began_at = now - std::min(silence, timeout_);
    const bool is_same_outage = std::exchange(unconfirmed_rejoin_, std::nullopt) == acknowledged &&
                                began_at <= rejoined_at_ + short_time();
    if (is_same_outage && now >= deadline_ - short_time()) return false;
    if (!is_same_outage) {
      const Duration report_margin = timeout_ / 64;
      // A worker that has been computing learns of the outage late, and still gets to dial.
      const Duration least_dial_time = timeout_ / 16;
      deadline_ = std::max(began_at + timeout_ - report_margin, now + least_dial_time);
      has_extended_deadline_ = false;
    }
    presumed_dead_at_ = TimePoint::max();
    checked_at_ = paused_at_ = now;
    return true;
  }

  /// A lane has joined. If data waits at `stuck_position`, the outage is over only once some of
  /// that has been acknowledged: the path may take connections and drop data.
  void note_rejoin(TimePoint now, std::optional<std::uint64_t> stuck_position) noexcept {
    rejoined_at_ = now;
    unconfirmed_rejoin_ = stuck_position;
  }
  [[nodiscard]] bool has_unconfirmed_rejoin() const noexcept {
    return unconfirmed_rejoin_.has_value();
  }

  /// The peer counts as dead from `when` on, unless the clock is paused before. True the first
  /// time.
  bool presume_dead(TimePoint when) noexcept {
    return std::exchange(presumed_dead_at_, std::min(presumed_dead_at_, when)) == TimePoint::max();
  }

  void pause(TimePoint now) noexcept {
    paused_at_ = now;
    presumed_dead_at_ = TimePoint::max();
  }
  /// The peer was known to be alive until `when`.
  void resume(TimePoint when) noexcept {
    const Duration pause = std::max(when - paused_at_, Duration::zero());
    deadline_ = pause >= timeout_ ? when + timeout_ : deadline_ + pause;
  }

  /// A worker that was not driven since the last check gets one more chance to dial.
  [[nodiscard]] Verdict check(TimePoint now, bool is_paused) noexcept {
    const bool was_absent = now - std::exchange(checked_at_, now) > short_time();
    if (is_paused) return Verdict::pending;
    if (now >= presumed_dead_at_) return Verdict::peer_is_gone;
    if (now >= deadline_ && was_absent && !std::exchange(has_extended_deadline_, true)) {
      deadline_ = now + short_time();
    }
    return now >= deadline_ ? Verdict::timed_out : Verdict::pending;
  }
  [[nodiscard]] TimePoint next_check() const noexcept {
    return std::min({deadline_, presumed_dead_at_, checked_at_ + short_time() / 2});
  }

 private:
  [[nodiscard]] Duration short_time() const noexcept { return timeout_ / 8; }

  Duration timeout_;
  TimePoint deadline_;
  TimePoint presumed_dead_at_ = TimePoint::max();
  TimePoint checked_at_;
  TimePoint paused_at_;
  TimePoint rejoined_at_;
  std::optional<std::uint64_t> unconfirmed_rejoin_;
  bool has_extended_deadline_ = false;
};

}  // namespace keel::detail
