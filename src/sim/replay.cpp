// Follows rendezvous exchanges and remote accesses, to tell which recorded packets are stale.
#include "sim/replay.hpp"

namespace keel::detail::sim {
namespace {

constexpr std::size_t most_recordings = 32;

}  // namespace

Packet Recorder::Recording::packet() const {
  if (kind == PacketType::answer) return {kind, sizeof answer, bytes_of(answer)};
  Packet packet{kind, sizeof control, bytes_of(control)};
  if (kind == stream_data) packet.stream = StreamId{control.receive_id};
  return packet;
}

void Recorder::note(std::uint64_t lane, const Packet& packet, bool incoming) {
  const PacketType kind = packet.kind;
  if (RmaReply answer;
      kind == PacketType::answer && incoming && Reader(packet.bytes).read(answer)) {
    add({lane, {}, kind, true, answer});
    // The bytes of a get are streamed to the same ID.
    return add({lane, {.type = {}, .receive_id = answer.request_id}, stream_data, true});
  }
  if (kind != PacketType::rtr && kind != PacketType::fin && kind != PacketType::cancel) return;
  Control control{};
  if (!Reader(packet.bytes).read(control)) return;
  if (incoming) {
    add({lane, control, kind});
  } else if (kind == PacketType::rtr) {
    add({lane, control, stream_data});
  }
  if (kind != PacketType::fin) return;
  for (Recording& each : recordings_) {
    each.over |= each.lane == lane && each.control.send_id == control.send_id;
  }
}

void Recorder::add(const Recording& recording) {
  if (recordings_.size() < most_recordings) recordings_.emplace_back();
  recordings_[added_++ % most_recordings] = recording;
}

std::optional<Recorder::Recording> Recorder::pick(std::uint64_t lane, Random& random) const {
  if (recordings_.empty()) return std::nullopt;
  const Recording& recording = random.pick(recordings_);
  if (recording.lane == lane && !recording.over) return std::nullopt;
  return recording;
}

}  // namespace keel::detail::sim
