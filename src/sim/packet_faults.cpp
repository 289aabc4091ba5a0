// Holds packets, and sends copies of them once the receiver can tell that a copy is stale.
#include "sim/packet_faults.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "sim/simulation.hpp"

namespace keel::detail::sim {
namespace {

std::optional<std::uint64_t> send_id_if(PacketType kind, const Packet& packet) {
  Control control{};
  if (packet.kind != kind || !Reader(packet.bytes).read(control)) return std::nullopt;
  return control.send_id;
}

Bytes whole_frame(const Packet& packet) {
  Bytes frame(packet.bytes.begin(), packet.bytes.end());
  for (const ConstBytes piece : packet.payload) append(frame, piece);
  return frame;
}

bool names_request(PacketType kind) {
  return std::ranges::find(duplicable_packets, kind) != duplicable_packets.end();
}

bool is_flow_frame(PacketType kind) {
  if (kind >= PacketType::rkey_request && kind <= PacketType::early) return true;
  return kind >= PacketType::eager_tag && kind < PacketType::join && kind != PacketType::upgrade;
}

}  // namespace

void PacketFaults::check(const keel::sim::Rule& rule, std::optional<PacketType> kind) const {
  if (rule.when != keel::sim::When::after_send) {
    throw Exception({Status::invalid_argument,
                     "a packet is held or duplicated in the network, so give the rule to its "
                     "sender, with When::after_send"});
  }
  if (rule.fault != keel::sim::Fault::duplicate) return;
  if (kind && (has_bonds_ ? is_flow_frame(*kind) : names_request(*kind))) return;
  throw Exception(make_error(Status::invalid_argument, "a rule cannot duplicate {}: {}",
                             kind ? name_of(*kind) : "every packet",
                             has_bonds_
                                 ? "only the packets of an open endpoint have sequence numbers"
                                 : "with the setting reconnect off, only a copy of rtr, fin, "
                                   "cancel or answer can be told from a new packet"));
}

void PacketFaults::hold(TappedLane& lane, const Packet& packet, Duration duration) {
  // Another rule may have broken the lane at this same packet.
  if (!lane.is_open()) return;
  simulation_.note_fault(host_, "hold", name_of(packet.kind));
  sim_lane_of(lane).hold_last_packet(duration);
}

void PacketFaults::duplicate(TappedLane& lane, const Packet& packet, Duration delay) {
  if (!lane.is_open()) return;
  if (!lane.is_of_bond() && !names_request(packet.kind)) return;
  simulation_.note_fault(host_, "duplicate", name_of(packet.kind));
  add_copy(lane, packet, delay);
}

void PacketFaults::add_copy(TappedLane& lane, const Packet& packet, Duration delay) {
  const auto& copy = copies_.emplace_back(std::make_shared<Copy>(
      Copy{&lane, whole_frame(packet), after(simulation_.network().now(), delay), {}, {}}));
  if (lane.is_of_bond()) {
    copy->position = flows_[&lane].position - packet.size_bytes;
  } else {
    copy->awaited_send_id = send_id_if(PacketType::rtr, packet);
  }
  if (!copy->awaited_send_id) schedule(copy);
}

void PacketFaults::follow_flow(const TappedLane& lane, const Packet& packet) {
  Seek& next = flows_[&lane];
  if (packet.kind == PacketType::seek) (void)Reader(whole_frame(packet)).read(next);
  if (packet.kind != stream_data && !is_flow_frame(packet.kind)) return;
  if ((next.flags & Seek::padding) == 0) next.position += packet.size_bytes;
  next.chunk_bytes = 0;
}

void PacketFaults::on_sent(TappedLane& lane, const Packet& packet) {
  if (lane.is_of_bond()) {
    follow_flow(lane, packet);
    Network& network = simulation_.network();
    if (is_flow_frame(packet.kind) && network.random().chance(network.options().replay_chance)) {
      add_copy(lane, packet, network.arrival() - network.now());
    }
    return;
  }
  const auto send_id = send_id_if(PacketType::fin, packet);
  if (!send_id) return;
  for (const auto& copy : copies_) {
    if (copy->lane != &lane || copy->awaited_send_id != send_id) continue;
    copy->awaited_send_id.reset();
    schedule(copy);
  }
}

void PacketFaults::on_closed(const TappedLane& lane) {
  flows_.erase(&lane);
  copies_.remove_if([&](const auto& copy) { return copy->lane == &lane; });
}

// The copy is gone by then if its lane has closed, which it does before this object is destroyed.
void PacketFaults::schedule(const std::shared_ptr<Copy>& copy) {
  simulation_.network().schedule(copy->due, [this, unsent = std::weak_ptr(copy)] {
    if (const std::shared_ptr<Copy> due = unsent.lock()) send(due);
  });
}

// On a lane of a bond, the copy goes between two SEEKs, as it would in a replay.
void PacketFaults::send(const std::shared_ptr<Copy>& copy) {
  SimLane& lane = sim_lane_of(*copy->lane);
  if (copy->position && lane.is_in_chunk()) {
    const TimePoint now = simulation_.network().now();
    copy->pause = std::max(2 * copy->pause, simulation_.network().options().max_delay);
    copy->due = after(now, copy->pause);
    return schedule(copy);
  }
  copies_.remove(copy);
  const auto send_frame = [&](ConstBytes frame) {
    lane.send_frame({frame.begin(), frame.end()});
    copy->lane->note_copy({static_cast<PacketType>(frame.front()), frame.size(), frame});
  };
  if (copy->position) send_frame(bytes_of(Seek{.position = *copy->position}));
  send_frame(copy->frame);
  if (copy->position) send_frame(bytes_of(flows_[copy->lane]));
}

}  // namespace keel::detail::sim
