// The rules that tell a dead path from a slow link, and from a peer that does not read.
#include "transports/tcp/liveness.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace keel::detail::tcp {

using namespace std::chrono_literals;

// A stall is first seen up to one check after it begins, and judged up to one check late. The
// kernel dates a silence exactly, so that needs less margin.
Timing::Timing(Duration peer_timeout) noexcept
    : check(std::min<Duration>(peer_timeout / 16, 1s)),
      stall(peer_timeout * 3 / 4),
      silence(peer_timeout * 7 / 8),
      keepalive_overdue(peer_timeout * 5 / 8),
      proxied_heartbeat(std::min<Duration>(peer_timeout / 4, 5s)),
      // Keepalives are whole seconds apart, so too few of them fit into a short timeout to ride
      // out a lost packet. A lost heartbeat is sent again much sooner.
      direct_heartbeat(peer_timeout < least_timeout_for_keepalives ? proxied_heartbeat : 20s) {}

PathState Liveness::judge(const SocketState& socket, TimePoint now, const Timing& timing) {
  Phase phase = socket.is_window_closed ? Phase::zero_window : Phase::sending;
  if (!socket.has_undelivered) phase = Phase::idle;
  const std::uint32_t new_data_in = socket.bytes_received + socket.out_of_order_in;
  const bool has_received = new_data_in != new_data_in_;
  if (has_received) received_at_ = now;
  const bool is_new_stage = phase != phase_ || socket.bytes_acked != bytes_acked_;
  if (is_new_stage || (has_received && phase == Phase::zero_window)) {
    mark_ = now;
    retransmissions_at_mark_ = socket.retransmissions;
  }
  if (is_new_stage || has_received) {
    segments_in_ = socket.segments_in;
    peer_idle_after_ = sampled_at_;
    last_keepalive_gap_ = {};
    peer_keepalive_period_ = Duration::max();
  }

  PathState state = PathState::alive;
  if (phase == Phase::sending) {
    state = judge_sending(socket, now, timing);
  } else if (phase == Phase::zero_window) {
    state = judge_zero_window(socket, now, timing);
  } else if (!has_received && socket.data_segments_in != data_segments_in_) {
    state = PathState::doubtful;
  }

  sampled_at_ = now;
  phase_ = phase;
  bytes_acked_ = socket.bytes_acked;
  new_data_in_ = new_data_in;
  segments_in_ = socket.segments_in;
  data_segments_in_ = socket.data_segments_in;
  return state;
}

// On a slow link, an acknowledgement may queue for seconds behind either side's data. The inbound
// round trip counts only while data keeps coming, since the peer's pauses inflate it.
Duration Liveness::queueing_time(const SocketState& socket, TimePoint now,
                                 const Timing& timing) const {
  const bool is_receiving = now - received_at_ < timing.stall;
  return 3 * std::max(socket.round_trip, is_receiving ? socket.inbound_round_trip : Duration());
}

// The inbound round trip explains a wait only if data has come during it.
bool Liveness::is_ack_overdue(const SocketState& socket, TimePoint now, const Timing& timing,
                              Duration least) const {
  const bool has_received_lately = now - received_at_ < least && received_at_ > mark_;
  const Duration queueing =
      has_received_lately ? queueing_time(socket, now, timing) : 3 * socket.round_trip;
  return phase_ == Phase::sending && now - mark_ >= least + queueing;
}

Duration Liveness::silence(const SocketState& socket, TimePoint now) const {
  if (phase_ == Phase::idle) return socket.since_heard;
  return phase_ == Phase::sending ? std::max(now - mark_, socket.since_heard) : now - mark_;
}

// The peer has room, so its kernel acknowledges data whatever its program does.
PathState Liveness::judge_sending(const SocketState& socket, TimePoint now,
                                  const Timing& timing) const {
  const Duration queueing = queueing_time(socket, now, timing);
  const bool has_asked_again = socket.timeouts != 0 || socket.probes != 0;
  if (has_asked_again && socket.since_heard >= std::max(timing.silence, queueing)) {
    return PathState::silent;
  }
  if (now - mark_ < std::max(timing.stall, queueing)) return PathState::alive;
  return socket.since_heard >= timing.stall ? PathState::silent : PathState::black_hole;
}

// The peer's program does not read, which is no fault. Its kernel must still answer window probes.
// But before Linux 6.15 those back off until they are two minutes apart. The peer's keepalives fill
// that gap: it has nothing left to send, since this side reads, so they come at a steady rate. They
// count as evidence only once one has been seen, because a proxy does not pass them on.
PathState Liveness::judge_zero_window(const SocketState& socket, TimePoint now,
                                      const Timing& timing) {
  if (socket.segments_in != segments_in_) {
    mark_ = now;
    retransmissions_at_mark_ = socket.retransmissions;
    constexpr Duration clock_error = 20ms;
    const bool is_keepalive = socket.since_heard > now - sampled_at_ + clock_error;
    if (is_keepalive) {
      // One short gap is no period: a keepalive whose answer was lost is repeated early.
      const Duration gap = now - std::exchange(peer_idle_after_, sampled_at_);
      const Duration longer_gap = std::max(gap, std::exchange(last_keepalive_gap_, gap));
      peer_keepalive_period_ = std::min(peer_keepalive_period_, longer_gap);
    }
  }
  // The peer may be heard while it hears nothing.
  if (socket.probes >= 3 && socket.since_heard >= timing.silence) return PathState::silent;

  const Duration silence = now - mark_;
  // If the window has closed on data that was under way, its retransmissions are the probes.
  const std::uint32_t unanswered =
      socket.probes + (socket.retransmissions - retransmissions_at_mark_);
  const bool is_overdue = unanswered >= 2 || silence / 2 >= peer_keepalive_period_;
  return is_overdue && silence >= timing.stall ? PathState::silent : PathState::alive;
}

}  // namespace keel::detail::tcp
