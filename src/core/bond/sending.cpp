// Gives a bond's flow to its lanes, for the first time or again, and its own packets ahead of that.
#include <algorithm>
#include <array>

#include "core/bond/bond.hpp"
#include "mem/cursor.hpp"

namespace keel::detail {

bool Bond::Member::try_send_whole(ConstBytes frame) {
  const ConstBytes rest = frame.subspan(sizeof(std::uint64_t));
  is_blocked_ = is_blocked_ || !lane_->try_send(frame.first(sizeof(std::uint64_t)),
                                                {&rest, rest.empty() ? 0U : 1U}, frame.size());
  return !is_blocked_;
}

bool Bond::Member::try_seek(const Seek& seek) {
  if (!try_send_whole(bytes_of(seek))) return false;
  send_position_ = (seek.flags & Seek::padding) != 0 ? nowhere : seek.position;
  return true;
}

void Bond::Member::on_writable() {
  if (!is_blocked_ || bond_.is_failing()) return;
  is_blocked_ = false;
  if (!handshake_reply_.empty() && try_send_whole(handshake_reply_)) handshake_reply_ = Bytes();
  bond_.send_chunk(*this);
  if (!is_blocked_) bond_.resume();
}

// The frame is copied after the lane has taken it, so that the copy does not delay it.
bool Bond::try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) {
  const bool is_clear = primary_ != nullptr && !primary_->is_blocked_ &&
                        primary_->send_position_ == log_.end() && log_.has_room(frame_bytes);
  if (!is_clear && !prepare_frame(frame_bytes)) [[unlikely]]
    return false;
  Member& member = *primary_;
  if (!member.lane_->try_send(head, payload, frame_bytes)) [[unlikely]]
    return refuse_frame();
  log_.add_frame(head, payload, frame_bytes);
  member.sent_end_ = member.send_position_ = log_.end();
  member.bytes_sent_ += frame_bytes;
  return true;
}

[[gnu::flatten]] bool Bond::try_send_short(std::uint64_t first, std::uint64_t second,
                                           std::uint64_t third, ConstBytes payload) {
  const std::array head{first, second, third};
  return try_send(bytes_of(head), {&payload, 1}, sizeof head + payload.size());
}

bool Bond::prepare_frame(std::size_t frame_bytes) {
  if (primary_ == nullptr || primary_->is_blocked_ || replay_from_ < log_.end()) {
    owes_writable_ = true;
    return false;
  }
  bool has_room = log_.has_room(frame_bytes);
  if (!has_room && must_poll_first()) return false;
  if (!has_room && !try_allocating([&] { has_room = log_.make_room(frame_bytes); })) {
    on_out_of_memory();
    return false;
  }
  if (!has_room) return wait_for_ack();
  return primary_->send_position_ == log_.end() || primary_->try_seek({.position = log_.end()}) ||
         refuse_frame();
}

// A program whose sends all complete at once need never poll, and so would not read the peer's
// ACKs. The log would then outgrow the cache. So now and then one frame waits for the next poll.
bool Bond::must_poll_first() noexcept {
  constexpr std::uint64_t poll_interval_bytes = ack_interval_bytes * 3 / 2;
  if (log_.end() - std::max(log_.acknowledged(), polled_at_) < poll_interval_bytes) return false;
  polled_at_ = log_.end();
  owes_writable_ = true;
  if (!tick_timer_.running()) start_background_timer<&Bond::resume>(tick_timer_, {}, *this);
  return true;
}

bool Bond::refuse_frame() {
  owes_writable_ = primary_->is_blocked_ = true;
  log_.free_if_empty();
  return false;
}

// The log is full, so it holds something that an ACK will free.
bool Bond::wait_for_ack() {
  owes_writable_ = true;
  if (!std::exchange(has_asked_for_ack_, true)) ask_for_ack();
  return false;
}

std::size_t Bond::try_stream_at(StreamId stream, std::uint64_t offset, Pieces pieces,
                                const Lifetime& lifetime) {
  std::size_t offered_bytes = 0;
  for (const ConstBytes piece : pieces) offered_bytes += piece.size();
  if (!lifetime.is_lasting)
    offered_bytes = std::min(offered_bytes, ReplayPool::largest_block_bytes);
  const bool is_clear = primary_ != nullptr && replay_from_ >= log_.end();
  if (is_clear && !log_.may_borrow()) {
    wait_for_ack();
    return 0;
  }
  const Stripe stripe = is_clear ? choose_stripe(offered_bytes) : Stripe();
  const std::size_t size_bytes = std::min(offered_bytes, stripe.most_bytes);
  const ReplayLog::Record first{log_.end(), {}, true, stream, offset};
  if (stripe.member == nullptr || !start_chunk(*stripe.member, first, size_bytes)) {
    owes_writable_ = true;
    return 0;
  }
  const bool is_logged = try_allocating([&] {
    for (std::size_t done = 0; done < size_bytes; pieces = pieces.subspan(1)) {
      const ConstBytes piece = pieces[0].first(std::min(pieces[0].size(), size_bytes - done));
      log_.add_piece(stream, offset + std::exchange(done, done + piece.size()), piece, lifetime);
    }
  });
  if (!is_logged) {
    on_out_of_memory();
    return 0;
  }
  send_chunk(*stripe.member);
  note_streamed(size_bytes);
  return size_bytes;
}

// Gives the lane what it is owed, until it is blocked. If the peer has got those bytes by another
// lane meanwhile, the log no longer has them, and zeros will do.
void Bond::send_chunk(Member& member) {
  const MemoryLock lock = log_.lock_loans();
  if (log_.has_lost_a_loan()) return on_out_of_memory();
  while (member.chunk_.owed_bytes > 0 && !member.is_blocked_) {
    const bool is_padding = member.send_position_ == Member::nowhere;
    Cursor::PieceArray<const std::byte> batch;
    std::size_t count = 0;
    for (std::size_t done = 0; done < member.chunk_.owed_bytes && count < batch.size(); ++count) {
      const std::uint64_t position = member.send_position_ + done;
      ConstBytes piece = zeros();
      if (!is_padding && position >= log_.acknowledged()) {
        piece = log_.at(position).bytes;
      } else if (!is_padding) {
        piece = piece.first(std::min<std::size_t>(piece.size(), log_.acknowledged() - position));
      }
      batch[count] = piece.first(std::min(piece.size(), member.chunk_.owed_bytes - done));
      done += batch[count].size();
    }
    const std::size_t taken =
        member.lane_->try_stream(member.chunk_.stream, std::span(batch).first(count));
    member.is_blocked_ = taken == 0;
    member.chunk_.owed_bytes -= static_cast<std::uint32_t>(taken);
    member.bytes_sent_ += taken;
    if (!is_padding) member.send_position_ += taken;
  }
}

void Bond::resume() {
  if (primary_ == nullptr || is_failing()) return;
  (void)send_controls();
  if (replay() && std::exchange(owes_writable_, false)) sink().on_writable();
}

bool Bond::send_controls() {
  for (; drops_sent_ < dropped_.size(); ++drops_sent_) {
    const LaneId& name = dropped_[drops_sent_];
    const BondControl drop{
        .type = PacketType::drop, .path = name.path, .serial = name.serial, .received = received_};
    if (!primary_->try_send_whole(bytes_of(drop))) return false;
  }
  if (!unsent_ack_) return true;
  const BondControl ack{.type = PacketType::ack, .flags = *unsent_ack_, .received = received_};
  if (!primary_->try_send_whole(bytes_of(ack))) return false;
  unsent_ack_.reset();
  return true;
}

void Bond::send_ack(std::uint8_t flags) {
  ack_timer_.stop();
  ack_due_at_ = received_ + 1;
  unsent_ack_ = static_cast<std::uint8_t>(unsent_ack_.value_or(0) | flags);
  if (primary_ != nullptr) (void)send_controls();
}

// Go-back-N: all that is unacknowledged goes again, also what other lanes have carried. False if
// some of it must wait for a lane.
bool Bond::replay() {
  const MemoryLock lock = replay_from_ == UINT64_MAX ? MemoryLock() : log_.lock_loans();
  if (lock && log_.has_lost_a_loan()) return on_out_of_memory(), false;
  for (replay_from_ = std::max(replay_from_, log_.acknowledged()); replay_from_ < log_.end();) {
    const ReplayLog::Record record = log_.at(replay_from_);
    std::size_t size_bytes = record.bytes.size();
    if (record.is_stream) {
      const Stripe stripe = choose_stripe(size_bytes);
      size_bytes = std::min(size_bytes, stripe.most_bytes);
      if (stripe.member == nullptr || !start_chunk(*stripe.member, record, size_bytes))
        return false;
      send_chunk(*stripe.member);
    } else {
      Member& member = *primary_;
      if (member.send_position_ != record.position)
        (void)member.try_seek({.position = record.position});
      if (!member.try_send_whole(record.bytes)) return false;
      member.send_position_ += size_bytes;
      member.sent_end_ = std::max(member.sent_end_, member.send_position_);
      member.bytes_sent_ += size_bytes;
    }
    replay_from_ = record.position + size_bytes;
    commons_.runtime.counters.replayed_bytes += size_bytes;
  }
  // The ACK shows that the new path carries data.
  if (std::exchange(replay_from_, UINT64_MAX) != UINT64_MAX) ask_for_ack();
  return true;
}

void Bond::take_ack(std::uint64_t position) {
  if (position > log_.end()) return fail_protocol("an ACK for more than it was sent");
  if (position > log_.acknowledged()) has_asked_for_ack_ = false;
  log_.acknowledge(position);
  resume();
  if (!is_closed_) on_ack();
}

}  // namespace keel::detail
