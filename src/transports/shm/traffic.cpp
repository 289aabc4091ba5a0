// The data path of a shared-memory lane: sending, polling and falling asleep.
#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "mem/gatherer.hpp"
#include "transports/shm/cache.hpp"
#include "transports/shm/lane.hpp"

namespace keel::detail::shm {
namespace {

constexpr std::size_t records_per_poll = 32;

constexpr std::size_t bytes_per_poll = short_lap_bytes;

// Several chunks, so that the two cores copy at the same time.
constexpr std::size_t chunks_per_call = 4;
constexpr std::size_t least_chunk_bytes = std::size_t{16} * 1024;
// A consumer that keeps up must not hold a sender in one call for long.
constexpr std::size_t stream_bytes_per_call = std::size_t{256} * 1024;
// Among more active lanes than this, idle ones leave the reactor's list.
constexpr std::size_t crowd_size = 8;
constexpr std::uint32_t idle_polls_per_check = 512;

// The caller has just stored the head field by field, and a wider load would stall on that.
std::byte* copy_head(std::byte* to, ConstBytes head) noexcept {
  constexpr std::size_t word_bytes = sizeof(std::uint64_t);
  for (std::size_t offset = 0; offset < head.size(); offset += word_bytes) {
    std::memcpy(to + offset, head.data() + offset, word_bytes);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // or the loop becomes a call to memcpy
  }
  return to + head.size();
}

void copy_piece(std::byte* to, ConstBytes piece, bool is_far) noexcept {
  if (piece.size() >= large_copy_bytes && is_far) [[unlikely]] {
    copy_large(to, piece);
  } else {
    copy_bytes(to, piece.data(), piece.size());
  }
}

}  // namespace

[[gnu::always_inline]] inline void ShmLane::publish_frame(bool by_mail, RecordKind kind,
                                                          std::size_t size_bytes) {
  const bool is_burst = pacer_.awaits_answer() && !by_mail && size_bytes <= Mailbox::most_bytes;
  if (by_mail) {
    mailbox_.publish(producer_.position(), size_bytes);
    home_.grace.start();
  } else {
    producer_.publish(kind, size_bytes);
  }
  pacer_.on_sent();
  doorbell_.announce_record();
  if (is_burst) producer_.claim_ahead();
}

// The header of the next frame or record, or zero.
[[gnu::always_inline]] inline std::uint64_t ShmLane::peek() const noexcept {
  const std::uint64_t record = consumer_.peek();
  const std::uint64_t mail = mailbox_.peek(consumer_.position());
  return mail != 0 ? mail : record;
}

bool ShmLane::try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) {
  const bool by_mail = may_mail(frame_bytes);
  const bool is_spaced = frame_bytes > Mailbox::most_bytes && pacer_.is_in_dialogue();
  const RecordKind kind = is_spaced ? RecordKind::spaced_frame : RecordKind::frame;
  const std::size_t room_bytes = spaced_bytes(kind, frame_bytes);
  if (!producer_.fits(room_bytes) && !make_room(room_bytes)) [[unlikely]] {
    return false;
  }
  std::byte* to = copy_head(by_mail ? mailbox_.content() : producer_.content(), head);
  for (const ConstBytes piece : payload) {
    copy_piece(to, piece, producer_.is_far());
    to += piece.size();
  }
  publish_frame(by_mail, kind, frame_bytes);
  if (is_spaced) producer_.expect(room_bytes);
  return true;
}

bool ShmLane::try_send_short(std::uint64_t first, std::uint64_t second, std::uint64_t third,
                             ConstBytes payload) {
  constexpr std::size_t word_bytes = sizeof first;
  static_assert(record_bytes(3 * word_bytes + short_bytes) == line_bytes);
  if (!producer_.fits(3 * word_bytes)) [[unlikely]]
    return Lane::try_send_short(first, second, third, payload);
  const bool by_mail = mailbox_.has_turn();
  std::byte* to = by_mail ? mailbox_.content() : producer_.content();
  std::memcpy(to, &first, word_bytes);
  std::memcpy(to + word_bytes, &second, word_bytes);
  std::memcpy(to + 2 * word_bytes, &third, word_bytes);
  if (payload.size() > short_bytes) __builtin_unreachable();
  copy_short(to + 3 * word_bytes, payload.data(), payload.size());
  publish_frame(by_mail, RecordKind::frame, 3 * word_bytes + payload.size());
  return true;
}

std::size_t ShmLane::try_stream(StreamId stream, Pieces pieces) {
  std::size_t offered_bytes = 0;
  for (const ConstBytes piece : pieces) offered_bytes += piece.size();
  offered_bytes = std::min(offered_bytes, stream_bytes_per_call);

  const std::size_t step_bytes =
      std::max(offered_bytes / chunks_per_call, least_chunk_bytes) / line_bytes * line_bytes;
  Gatherer gatherer(pieces);
  std::size_t sent_bytes = 0;
  while (sent_bytes < offered_bytes) {
    const std::size_t part_bytes = std::min(offered_bytes - sent_bytes, step_bytes);
    const std::size_t size_bytes = stream_prefix_bytes + part_bytes;
    if (!producer_.fits(size_bytes) && !make_room(size_bytes)) break;
    std::memcpy(producer_.content(), &stream, sizeof stream);
    gatherer.fill({producer_.content() + stream_prefix_bytes, part_bytes},
                  [is_far = producer_.is_far()](std::byte* to, ConstBytes part) {
                    copy_piece(to, part, is_far);
                  });
    producer_.publish(RecordKind::stream, size_bytes);
    doorbell_.announce_record();
    sent_bytes += part_bytes;
  }
  return sent_bytes;
}

bool ShmLane::make_room(std::size_t size_bytes) {
  if (state_ != State::open) return false;
  keep_ticking();
  consider_long_lap(size_bytes);
  const Producer::Room room = producer_.make_room(size_bytes);
  if (room == Producer::Room::damaged) {
    end(State::failing,
        make_error(Status::protocol_error,
                   "the ring shared with {} is damaged: its read position is impossible", remote_));
  } else if (room == Producer::Room::lacking) {
    owes_writable_ = lacks_room_ = true;
    home_.reactor.activate(*this);
  } else {
    lacks_room_ = false;  // the consumer's move may have been noticed here, and not in `poll`
  }
  return room == Producer::Room::enough;
}

[[gnu::always_inline]] inline void ShmLane::deliver_mail(Header header) {
  Mailbox::Content content;
  mailbox_.take(header, content);
  std::ignore = pacer_.on_received();
  sink().on_frame(std::span(content).first(header.size_bytes));
}

std::size_t ShmLane::poll() {
  if (state_ != State::open || owes_writable_) [[unlikely]] {
    return poll_slowly();
  }
  if (pacer_.holds_back()) return 0;
  home_.grace.wait();
  if (const std::uint64_t word = peek(); word != 0) {
    const Header header = Header::unpack(word);
    if (!mailbox_.is_mail(header, consumer_.position()) || !pacer_.awaits_answer())
      return deliver(word);
    idle_polls_ = 0;
    doorbell_.count_records(1);
    deliver_mail(header);
    if (!is_receiving()) return 1;
    const std::uint64_t next = consumer_.peek();
    return next == 0 || mailbox_.peek(consumer_.position()) != 0 ? 1 : 1 + deliver(next);
  }
  pacer_.on_empty();
  if (++idle_polls_ % idle_polls_per_check == 0) [[unlikely]] {
    rest_if_crowded();
  }
  return 0;
}

std::size_t ShmLane::poll_slowly() {
  std::size_t events = 0;
  if (is_receiving()) {
    if (const std::uint64_t word = peek(); word != 0) {
      events = deliver(word);
    } else if (state_ == State::draining) {
      state_ = State::failing;
    }
  }
  if (state_ == State::failing) {
    report_failure();
    return events + 1;
  }
  if (state_ != State::open) return events;
  if (!lacks_room_ || producer_.consumer_has_moved()) {
    owes_writable_ = lacks_room_ = false;
    idle_polls_ = 0;
    sink().on_writable();
    return events + 1;
  }
  if (events == 0 && ++idle_polls_ % idle_polls_per_check == 0) rest_if_crowded();
  return events;
}

std::size_t ShmLane::deliver(std::uint64_t word) {
  // An answer that was being waited for goes up at once, without a look at the line behind it.
  const std::size_t most = pacer_.awaits_answer() && idle_polls_ > 0 ? 1 : records_per_poll;
  idle_polls_ = 0;
  const bool is_far = consumer_.is_far();
  const std::uint64_t last_position = consumer_.position() + bytes_per_poll;
  std::size_t count = 0;
  do {
    const Header header = Header::unpack(word);
    if (mailbox_.is_mail(header, consumer_.position())) {
      deliver_mail(header);
    } else if ((header.kind == RecordKind::frame || header.kind == RecordKind::spaced_frame) &&
               header.size_bytes - 1 < max_frame_bytes && consumer_.is_in_place(header))
        [[likely]] {
      const ConstBytes frame = consumer_.take(header);
      sink().on_frame(frame);
      if (pacer_.on_received() && is_far && frame.size() < large_copy_bytes) release_lines(frame);
    } else {
      deliver_other(header);
    }
    ++count;
    if (!is_receiving()) [[unlikely]] {
      return count;
    }
    if (consumer_.report_is_due()) [[unlikely]] {
      on_report_due();
      if (header.kind != RecordKind::wrap && consumer_.position() >= last_position) break;
    }
  } while (count < most && (word = peek()) != 0);
  doorbell_.count_records(count);
  if (word == 0) pacer_.on_caught_up();
  return count;
}

void ShmLane::deliver_other(Header header) {
  if (consumer_.is_wrap(header)) return consumer_.wrap();
  if (header.kind == RecordKind::stream && header.size_bytes > stream_prefix_bytes &&
      consumer_.is_in_place(header)) {
    const ConstBytes content = consumer_.take(header);
    StreamId stream{};
    std::memcpy(&stream, content.data(), sizeof stream);
    return sink().on_stream(stream, content.subspan(stream_prefix_bytes));
  }
  if (consumer_.has_closed_tail()) {
    if (consumer_.open_tail()) return;  // the caller looks at the record again
    return end(State::failing, system_error("cannot map the rest of a shared ring", errno));
  }
  end(State::failing,
      make_error(Status::protocol_error,
                 "the ring shared with {} is damaged: {:#018x} at position {} is not a header",
                 remote_, header.pack(), consumer_.position()));
}

// It acts on what it saw at the last check, so that the last few of a crowd leave as well.
void ShmLane::rest_if_crowded() {
  const bool was_crowded = std::exchange(was_crowded_, home_.reactor.active_count() > crowd_size);
  if (was_crowded && idle_polls_ > idle_polls_per_check && arm()) home_.reactor.deactivate(*this);
}

bool ShmLane::has_work() noexcept {
  return state_ != State::open || peek() != 0 ||
         (owes_writable_ && (!lacks_room_ || producer_.consumer_has_moved()));
}

bool ShmLane::arm() {
  if (has_work() || !doorbell_.ask_for_records()) return false;
  if (lacks_room_) doorbell_.ask_for_room();
  if (has_work()) return false;
  if (home_.reactor.active_count() > crowd_size) home_.reactor.deactivate(*this);
  return true;
}

}  // namespace keel::detail::shm
