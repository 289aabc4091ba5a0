// Judges from a connection's own TCP_INFO whether its path is dead. It makes no system call.
#pragma once

#include <chrono>
#include <cstdint>

#include "transports/tcp/socket_state.hpp"

namespace keel::detail::tcp {

/// With a shorter `peer_timeout`, heartbeats judge an idle lane in place of keepalives.
inline constexpr std::chrono::seconds least_timeout_for_keepalives{5};

/// The times that follow from the setting `peer_timeout`.
struct Timing {
  explicit Timing(Duration peer_timeout) noexcept;

  Duration check;              // between two samples of a lane that is in use
  Duration stall;              // how long a connection may make no progress
  Duration silence;            // how old the kernel's last acknowledgement may be
  Duration keepalive_overdue;  // how old it may be on an idle lane, before a heartbeat goes
  Duration proxied_heartbeat;  // between heartbeats through a proxy
  Duration direct_heartbeat;   // between heartbeats where keepalives reach the peer
};

enum class PathState : std::uint8_t {
  alive,
  doubtful,    // the peer repeats its data, so our acknowledgements may be lost: send something
  silent,      // nothing comes back
  black_hole,  // packets come back, but none acknowledges the data
};

/// Covers a connection that has bytes to deliver. The kernel's keepalive covers one that has none.
/// Samples may be any time apart: a judgement rests only on what must be true between them.
class Liveness {
 public:
  [[nodiscard]] PathState judge(const SocketState& socket, TimePoint now, const Timing& timing);
  /// After `judge`: whether data that the peer has room for has gone unacknowledged for `least`,
  /// and for longer than queueing explains.
  [[nodiscard]] bool is_ack_overdue(const SocketState& socket, TimePoint now, const Timing& timing,
                                    Duration least) const;
  /// After `judge`: for how long the path has carried nothing.
  [[nodiscard]] Duration silence(const SocketState& socket, TimePoint now) const;
  /// An idle connection has sent something just after its last sample.
  void note_sent(TimePoint now) noexcept {
    phase_ = Phase::sending;
    mark_ = now;
  }

 private:
  enum class Phase : std::uint8_t { idle, sending, zero_window };

  [[nodiscard]] Duration queueing_time(const SocketState& socket, TimePoint now,
                                       const Timing& timing) const;
  [[nodiscard]] PathState judge_sending(const SocketState& socket, TimePoint now,
                                        const Timing& timing) const;
  [[nodiscard]] PathState judge_zero_window(const SocketState& socket, TimePoint now,
                                            const Timing& timing);

  // The last sample. The counters wrap, and are only compared for equality.
  TimePoint sampled_at_;
  std::uint32_t bytes_acked_ = 0;
  std::uint32_t new_data_in_ = 0;  // changes with each byte in order, and each segment out of order
  std::uint32_t segments_in_ = 0;
  std::uint32_t data_segments_in_ = 0;
  Phase phase_ = Phase::idle;

  // The last sample that showed progress or, in a zero window, any segment from the peer.
  std::uint32_t retransmissions_at_mark_ = 0;
  TimePoint mark_;
  TimePoint received_at_;  // the last sample that showed new data

  // Only in a zero window. A sample tells only that a keepalive has come since the one before, so
  // the gap and the period are upper bounds.
  TimePoint peer_idle_after_;  // its last keepalive, or the last data, came after this
  Duration last_keepalive_gap_{};
  Duration peer_keepalive_period_ = Duration::max();  // until one has been seen
};

}  // namespace keel::detail::tcp
