// Puts what a bond's lanes bring into the order of the flow, drops duplicates, and acknowledges it.
#include <algorithm>

#include "core/bond/bond.hpp"
#include "mem/cursor.hpp"

namespace keel::detail {
namespace {

// An ACK is sent after this time or `ack_interval_bytes` of frames, whichever comes first. The
// bytes of a stream count an eighth, since the sender keeps no copy of them.
constexpr std::chrono::milliseconds ack_delay{50};
constexpr std::uint64_t stream_ack_discount = 8;

}  // namespace

void Bond::Member::on_frame(ConstBytes frame) {
  if (receive_position_ != bond_.received_ || frame.empty() ||
      is_bond_packet(static_cast<PacketType>(frame.front()))) [[unlikely]] {
    return bond_.on_frame_slow_path(*this, frame);
  }
  receive_position_ += frame.size();
  bytes_received_ += frame.size();
  bond_.deliver_frame(frame);
  if (bond_.received_ >= bond_.ack_due_at_ || !bond_.reorder_queue_.empty()) [[unlikely]]
    bond_.after_delivery();
}

void Bond::deliver_frame(ConstBytes frame) {
  received_ += frame.size();
  sink().on_frame(frame);
}

void Bond::on_frame_slow_path(Member& member, ConstBytes frame) {
  if (frame.empty()) return fail_protocol("an empty frame");
  if (is_bond_packet(static_cast<PacketType>(frame.front()))) return on_control(member, frame);
  const std::uint64_t position = member.receive_position_;
  if (position == Member::nowhere) return fail_protocol("a packet that has no place in its flow");
  member.receive_position_ += frame.size();
  member.bytes_received_ += frame.size();
  bool is_new = position > received_;
  if (is_new && !check_window(position + frame.size())) return;
  fail_if_out_of_memory([&] { is_new = is_new && reorder_queue_.add_frame(position, frame); });
  if (!is_new) ++commons_.runtime.counters.stale_dropped;
}

void Bond::on_control(Member& member, ConstBytes frame) {
  if (Seek seek; Reader(frame).read_last(seek) && seek.type == PacketType::seek) {
    const bool is_padding = (seek.flags & Seek::padding) != 0;
    if (!is_padding && !check_window(seek.position)) return;
    member.receive_position_ = is_padding ? Member::nowhere : seek.position;
    member.stream_offset_ = seek.stream_offset;
    member.chunk_bytes_left_ = seek.chunk_bytes;
    return;
  }
  BondControl packet{};
  if (!Reader(frame).read_last(packet)) return fail_protocol("a packet of the wrong size");
  if (packet.type == PacketType::goodbye) {
    return fail_if_out_of_memory([&] {
      lose(member,
           make_error(Status::peer_failed, "{} closed the connection", member.lane_->remote()),
           {LaneEnd::Kind::closed_by_peer});
    });
  }
  if ((packet.flags & BondControl::wants_ack) != 0) send_ack(0);
  take_ack(packet.received);
  if (packet.type == PacketType::drop) on_drop_packet({packet.path, packet.serial});
}

// False if the peer is further ahead than its window allows, and the bond has failed.
bool Bond::check_window(std::uint64_t end) noexcept {
  if (end <= received_ + 2 * flow_window_bytes && !reorder_queue_.is_overfull()) return true;
  fail_protocol("more than it may have unacknowledged");
  return false;
}

ReceiveBuffer Bond::place_for(const Member& member, StreamId stream) {
  const std::uint64_t position = member.receive_position_;
  if (position == received_) return sink().receive_buffer(stream);
  if (position < received_ || position == Member::nowhere || member.chunk_bytes_left_ == 0)
    return {};
  ReceiveBuffer place = sink().receive_buffer_at(stream, member.stream_offset_);
  place.bytes =
      place.bytes.first(std::min<std::size_t>(place.bytes.size(), member.chunk_bytes_left_));
  return place;
}

void Bond::on_piece(Member& member, StreamId stream, ConstBytes piece) {
  member.bytes_received_ += piece.size();
  if (member.receive_position_ == Member::nowhere) return;
  while (!piece.empty() && !is_closed_) {
    const std::uint64_t position = member.receive_position_;
    const bool is_early = position > received_;
    if (is_early && !check_window(position + piece.size())) return;
    ReceiveBuffer buffer = is_early ? place_for(member, stream) : ReceiveBuffer();
    const MutableBytes place = buffer.bytes;
    const ConstBytes part =
        place.empty() ? piece : piece.first(std::min(piece.size(), place.size()));
    piece = piece.subspan(part.size());
    member.receive_position_ += part.size();
    member.stream_offset_ += part.size();
    member.chunk_bytes_left_ -=
        std::min(member.chunk_bytes_left_, static_cast<std::uint32_t>(part.size()));
    if (!is_early) {
      deliver_piece(stream, position, part);
      return after_delivery();
    }
    Cursor(place).write(part);
    buffer.lock = {};
    fail_if_out_of_memory(
        [&] { reorder_queue_.add_piece(position, stream, part, !place.empty()); });
  }
}

// `position` is not beyond `received_`, and what lies before that is a duplicate.
void Bond::deliver_piece(StreamId stream, std::uint64_t position, ConstBytes piece) {
  if (position + piece.size() <= received_) return;
  piece = piece.subspan(received_ - position);
  received_ += piece.size();
  if (ack_timer_.running()) ack_due_at_ += piece.size() - piece.size() / stream_ack_discount;
  note_streamed(piece.size());
  sink().on_stream(stream, piece);
}

void Bond::after_delivery() {
  while (const auto next = reorder_queue_.take_up_to(received_))
    deliver_run(next.key(), next.mapped());
  if (received_ < ack_due_at_ || is_closed_) return;
  // The first bytes after an ACK start the timer. Reaching `ack_due_at_` while it runs sends the
  // ACK early.
  if (ack_timer_.running()) return send_ack(0);
  ack_due_at_ = received_ + ack_interval_bytes;
  start_background_timer<&Bond::on_ack_timer>(ack_timer_, ack_delay, *this);
}

void Bond::on_ack_timer() {
  send_ack(0);
  on_ack();
}

void Bond::deliver_run(std::uint64_t position, const ReorderQueue::Run& run) {
  using Kind = ReorderQueue::Run::Kind;
  if (run.kind == Kind::copied) return deliver_piece(run.stream, position, run.bytes);
  const std::uint64_t end = position + run.size;
  // The sink learns of bytes that are in their place by being given that very memory. If it has
  // gone, as a region may, the sink discards whatever it is given.
  while (run.kind == Kind::placed && received_ < end && !is_closed_) {
    ConstBytes place = sink().receive_buffer(run.stream).bytes;
    if (place.empty()) place = zeros();
    deliver_piece(run.stream, received_, place.first(std::min(place.size(), end - received_)));
  }
  Reader reader(run.bytes);
  ConstBytes frame;
  for (ReorderQueue::FrameSize size_bytes = 0;
       !is_closed_ && reader.read(size_bytes) && reader.read(frame, size_bytes);
       position += size_bytes) {
    if (position == received_) deliver_frame(frame);
  }
}

}  // namespace keel::detail
