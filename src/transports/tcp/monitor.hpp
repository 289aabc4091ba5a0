// Monitors one open lane: it samples the socket to detect a dead path, and times the heartbeats.
#pragma once

#include <cstdint>

#include "transports/lane.hpp"
#include "transports/reactor.hpp"
#include "transports/tcp/liveness.hpp"

namespace keel::detail::tcp {

/// What lies between the two ends of a connection.
enum class Proxy : std::uint8_t {
  absent,          // keepalives reach the peer
  detected,        // a proxy or a NAT, which may close a connection that carries no data
  unknown,         // this side has dialed, and the acceptor's first record will tell
  version_1_peer,  // the peer knows no heartbeat, and is about to be refused for its version
};

/// The lane owns it, and calls `check` whenever `timer` fires.
class Monitor : NonMovable {
 public:
  /// What the lane must do after a check.
  struct Advice {
    PathState path = PathState::alive;
    bool is_ack_overdue = false;  // for long enough that the lane reports a stall
    Duration silence{};
    bool sends_heartbeat = false;
    TimePoint next_check = TimePoint::max();
  };

  /// The lane has read or written. True if that makes the next check due at `first_check`.
  [[nodiscard]] bool note_use() noexcept {
    const Activity before = std::exchange(activity_, Activity::used);
    return before == Activity::idle ||
           (before == Activity::watched && stall_reports == StallReports::fast);
  }
  [[nodiscard]] TimePoint first_check(TimePoint now, const Timing& timing) const noexcept {
    return next_tick(now, stall_reports == StallReports::fast ? fast_tick : timing.check);
  }
  /// `is_polled` says that the lane is busy-polled, and so may be used with no call of `note_use`.
  [[nodiscard]] Advice check(const Descriptor& socket, Duration peer_timeout, Proxy proxy,
                             bool is_polled);

  Timer timer;
  StallReports stall_reports = StallReports::off;

 private:
  // While another path could take over, a lane with data under way is checked this often. It has
  // stalled after longer than a delayed acknowledgement or the repair of one lost segment takes.
  static constexpr std::chrono::milliseconds fast_tick{40};
  static constexpr std::chrono::milliseconds fast_stall{270};

  enum class Activity : std::uint8_t {
    idle,     // it is checked only for heartbeats
    watched,  // it is checked on every tick
    used,     // the same, and it has been used since the last check
  };

  /// All lanes are checked on the same ticks, so that they share their wake-ups.
  [[nodiscard]] static TimePoint next_tick(TimePoint time, Duration tick) noexcept {
    return time + (tick - time.time_since_epoch() % tick);
  }
  void adjust_backoff(const Descriptor& socket, const SocketState& state, Duration peer_timeout);

  Liveness liveness_;
  Activity activity_ = Activity::idle;
  bool is_backoff_capped_ = true;
};

}  // namespace keel::detail::tcp
