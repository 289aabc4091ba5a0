// Decides when a lane is checked next, and when it sends a heartbeat.
#include "transports/tcp/monitor.hpp"

#include <algorithm>

#include "transports/tcp/sockets.hpp"

namespace keel::detail::tcp {

Monitor::Advice Monitor::check(const Descriptor& socket, Duration peer_timeout, Proxy proxy,
                               bool is_polled) {
  const std::optional<SocketState> state = read_socket_state(socket.get());
  if (!state) return {};
  const Timing timing(peer_timeout);
  const TimePoint now = Reactor::now();
  Advice advice{.path = liveness_.judge(*state, now, timing),
                .next_check = next_tick(now, timing.check)};
  const bool is_fast = stall_reports == StallReports::fast;
  advice.is_ack_overdue =
      liveness_.is_ack_overdue(*state, now, timing, is_fast ? fast_stall : peer_timeout / 4);
  advice.silence = liveness_.silence(*state, now);
  const bool is_under_way = state->has_undelivered && !state->is_window_closed;
  if (is_polled || activity_ == Activity::used || is_under_way)
    advice.next_check = first_check(now, timing);
  adjust_backoff(socket, *state, peer_timeout);

  const Duration period =
      proxy == Proxy::absent ? timing.direct_heartbeat : timing.proxied_heartbeat;
  // The kernel does not count the keepalives that this host's own queue has dropped.
  const Duration until_heartbeat = std::min(period - timing.check - state->since_data,
                                            timing.keepalive_overdue - state->since_heard);
  const bool is_due = until_heartbeat <= Duration::zero() || advice.path == PathState::doubtful;
  // A peer that has closed would answer with a reset, and drop what it has yet to deliver. So
  // there is no heartbeat while its data may still be coming.
  advice.sends_heartbeat = is_due && proxy != Proxy::version_1_peer && !state->has_undelivered &&
                           activity_ != Activity::used && ready_events(socket, POLLIN) == 0;

  // A lane stays watched long enough to see the peer retransmit its data.
  const bool is_recent = activity_ == Activity::watched && state->since_data < timing.stall / 3;
  const bool is_in_use = is_polled || activity_ == Activity::used || state->has_undelivered ||
                         advice.path == PathState::doubtful || is_recent;
  activity_ = is_in_use ? Activity::watched : Activity::idle;
  if (advice.sends_heartbeat) {
    // Keepalive stops until the heartbeat is acknowledged, so a later check must verify that it is.
    liveness_.note_sent(now);
    const Duration until_overdue = std::min(timing.stall, timing.silence - state->since_heard);
    const Duration rest = std::min(until_overdue, period - timing.check);
    if (!is_in_use) advice.next_check = next_tick(after(now, rest), timing.check);
  } else if (!is_in_use) {
    advice.next_check =
        next_tick(after(now, is_due ? timing.stall / 3 : until_heartbeat), timing.check);
  }
  return advice;
}

// If the window has closed on data in flight, the kernel gives up after twice the longest backoff
// without an answer. Under a cap, one lost packet would then end the connection. And a cap
// near the round trip would repeat data that is only queued.
void Monitor::adjust_backoff(const Descriptor& socket, const SocketState& state,
                             Duration peer_timeout) {
  const bool may_cap = (!state.is_window_closed || !state.has_in_flight) &&
                       2 * state.round_trip < backoff_cap(peer_timeout);
  if (std::exchange(is_backoff_capped_, may_cap) == may_cap) return;
  if (may_cap) return cap_backoff(socket, peer_timeout);
  uncap_backoff(socket);
}

}  // namespace keel::detail::tcp
