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

}  // namespace

void PacketFaults::check(const keel::sim::Rule& rule, std::optional<PacketType> kind) {
  if (rule.when != keel::sim::When::after_send) {
    throw Exception({Status::invalid_argument,
                     "a packet is held or duplicated in the network, so give the rule to its "
                     "sender, with When::after_send"});
  }
  if (rule.fault != keel::sim::Fault::duplicate) return;
  if (std::ranges::find(duplicable_packets, kind) != duplicable_packets.end()) return;
  throw Exception(make_error(Status::invalid_argument,
                             "a rule can duplicate only rtr, fin, cancel or answer, not {}: "
                             "for other packets, Keel relies on the lane not to repeat them",
                             kind ? name_of(*kind) : "every packet"));
}

void PacketFaults::hold(TappedLane& lane, const Packet& packet, Duration duration) {
  // Another rule may have broken the lane at this same packet.
  if (!lane.is_open()) return;
  simulation_.note_fault(host_, "hold", name_of(packet.kind));
  sim_lane_of(lane).hold_last_packet(duration);
}

void PacketFaults::duplicate(TappedLane& lane, const Packet& packet, Duration delay) {
  if (!lane.is_open()) return;
  simulation_.note_fault(host_, "duplicate", name_of(packet.kind));
  Bytes frame(packet.bytes.begin(), packet.bytes.end());
  for (const ConstBytes piece : packet.payload) append(frame, piece);
  const auto& copy = copies_.emplace_back(std::make_shared<Copy>(
      Copy{&lane, packet.kind, std::move(frame), after(simulation_.network().now(), delay),
           send_id_if(PacketType::rtr, packet)}));
  if (!copy->awaited_send_id) schedule(copy);
}

void PacketFaults::on_sent(const TappedLane& lane, const Packet& packet) {
  const auto send_id = send_id_if(PacketType::fin, packet);
  if (!send_id) return;
  for (const auto& copy : copies_) {
    if (copy->lane != &lane || copy->awaited_send_id != send_id) continue;
    copy->awaited_send_id.reset();
    schedule(copy);
  }
}

void PacketFaults::on_closed(const TappedLane& lane) {
  copies_.remove_if([&](const auto& copy) { return copy->lane == &lane; });
}

// The copy is gone by then if its lane has closed, which it does before this object is destroyed.
void PacketFaults::schedule(const std::shared_ptr<Copy>& copy) {
  simulation_.network().schedule(copy->due, [this, unsent = std::weak_ptr(copy)] {
    const std::shared_ptr<Copy> due = unsent.lock();
    if (!due) return;
    copies_.remove(due);
    sim_lane_of(*due->lane).send_copy(due->frame);
    due->lane->note_copy({due->kind, due->frame.size(), due->frame});
  });
}

}  // namespace keel::detail::sim
