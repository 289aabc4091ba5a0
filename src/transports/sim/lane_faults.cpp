// The faults that a world can inject into one simulated connection.
#include <algorithm>

#include "transports/sim/lane.hpp"
#include "transports/sim/station.hpp"

namespace keel::detail::sim {

void SimLane::reset() {
  if (state_ != State::open) return;
  lose_packets_in_flight();
  set_failed(network_.arrival(), Status::peer_failed, "the connection was reset");
}

void SimLane::reset_this_end() {
  if (state_ != State::open) return;
  if (SimLane* peer = std::exchange(peer_, nullptr)) {
    peer->peer_ = nullptr;
    peer->lose_packets_in_flight();
    peer->time_out_if_silent_until(never);
  }
  reset();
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

void SimLane::time_out() {
  if (state_ != State::open) return;
  inbox_.clear();
  set_failed(network_.now(), Status::peer_failed, "the peer was silent for peer_timeout");
}

void SimLane::time_out_if_silent_until(TimePoint when) {
  const TimePoint expiry = network_.expiry(station_);
  if (expiry < when) schedule(expiry, &SimLane::time_out);
}

void SimLane::hold_last_packet(Duration duration) {
  if (peer_ == nullptr) return;
  const TimePoint until = after(network_.now(), duration);
  for (std::list<Packet>* queue : {&peer_->inbox_, &behind_stream_}) {
    const auto last = std::ranges::find(*queue, packets_taken_, &Packet::number);
    if (last != queue->end()) last->held_until = std::max(last->held_until, until);
  }
  time_out_if_silent_until(until);
  peer_->time_out_if_silent_until(until);
}

void SimLane::send_copy(ConstBytes frame) { send_frame({frame.begin(), frame.end()}); }

}  // namespace keel::detail::sim
