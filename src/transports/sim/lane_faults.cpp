// The faults that a world can inject into one simulated connection.
#include <algorithm>

#include "transports/sim/lane.hpp"
#include "transports/sim/station.hpp"

namespace keel::detail::sim {
namespace {

constexpr std::chrono::milliseconds fast_stall{300};

}  // namespace

void SimLane::reset_both_ends() {
  if (state_ != State::open) return;
  lose_packets_in_flight();
  end_ = {};  // if the peer has closed, its FIN lies behind what was lost
  set_failed(network_.arrival(), Status::peer_failed, "the connection was reset");
}

void SimLane::reset_this_end() {
  if (state_ != State::open) return;
  if (SimLane* peer = std::exchange(peer_, nullptr)) {
    peer->peer_ = nullptr;
    peer->lose_packets_in_flight();
    peer->silence_until(never);
  }
  reset_both_ends();
}

void SimLane::lose_packets_in_flight() {
  lose_held_packets();
  for (auto lost = network_.random().below(inbox_.size() + 1); lost > 0; --lost) inbox_.pop_back();
}

// A reset always loses these, since the report of the failure would otherwise wait for them.
void SimLane::lose_held_packets() {
  const auto is_held = [now = network_.now()](const Packet& each) { return each.held_until > now; };
  inbox_.erase(std::ranges::find_if(inbox_, is_held), inbox_.end());
}

void SimLane::lose_held_packets_sent() {
  if (peer_ != nullptr) peer_->lose_held_packets();
}

void SimLane::silence_until(TimePoint when) {
  silenced_until_ = std::max(silenced_until_, when);
  update_silence();
  if (when != never) schedule(when, &SimLane::update_silence);
}

void SimLane::update_silence() {
  const TimePoint now = network_.now();
  if (now >= silenced_until_ && !is_link_down()) {
    silent_since_ = never;
    is_stalled_ = false;
  } else if (silent_since_ == never && state_ == State::open) {
    silent_since_ = now;
    watch_silence(now);
  }
}

// Each end notices by itself, so a silence that ends in between leaves the connection half open.
// Like a TCP lane, one of a bond gives up early enough to leave time for dialling again.
void SimLane::watch_silence(TimePoint since) {
  const auto later = [&](Duration delay, void (*action)(SimLane&)) {
    schedule(since + delay, [since, action](SimLane& lane) {
      if (lane.silent_since_ == since && lane.state_ == State::open) action(lane);
    });
  };
  const Duration timeout = station_.peer_timeout();
  const Duration longest = stall_reports_ == StallReports::off ? timeout : timeout - timeout / 8;
  later(network_.random().between(longest - timeout / 8, longest),
        [](SimLane& lane) { lane.time_out(); });
  later(stall_reports_ == StallReports::fast ? fast_stall : timeout / 4, [](SimLane& lane) {
    lane.is_stalled_ = true;
    const auto& tell = lane.network_.on_connect_held_up;
    if (lane.stall_reports_ == StallReports::off && !lane.accepted_ && tell) {
      tell(lane.station_.host(), lane.far_.host);
    }
  });
}

bool SimLane::has_stall_news() const noexcept {
  return is_stalled_ != has_reported_stall_ && stall_reports_ != StallReports::off &&
         state_ == State::open;
}

void SimLane::time_out() {
  inbox_.clear();
  end_ = {LaneEnd::Kind::silent, network_.now() - silent_since_};
  set_failed(network_.now(), Status::peer_failed, "the peer was silent for peer_timeout");
}

void SimLane::hold_last_packet(Duration duration) {
  if (peer_ == nullptr) return;
  const TimePoint until = after(network_.now(), duration);
  for (std::list<Packet>* queue : {&peer_->inbox_, &behind_stream_}) {
    const auto last = std::ranges::find(*queue, packets_taken_, &Packet::number);
    if (last != queue->end()) last->held_until = std::max(last->held_until, until);
  }
  silence_until(until);
  peer_->silence_until(until);
}

}  // namespace keel::detail::sim
