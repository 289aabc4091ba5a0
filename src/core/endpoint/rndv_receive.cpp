// Carries out the machine of a receive.
#include "core/endpoint/rndv_receive.hpp"

#include <algorithm>

#include "core/endpoint/channel.hpp"
#include "core/endpoint/lifecycle.hpp"

namespace keel::detail {
namespace {

using ReceiveEvent = Receive::Event;
using ReceiveAction = Receive::Action;

constexpr std::size_t read_bytes_per_turn = std::size_t{512} << 10;

bool choose_read(WorkerImpl& worker, std::size_t size_bytes) {
  return worker.config.shm_cross_memory == CrossMemory::always ||
         worker.read_policy.choose_read(size_bytes);
}

// Transfers overlap, so each is charged only the time since the one before it ended.
void record_speed(const RequestImpl& receive, bool was_read) {
  if (receive.remote_address == 0) return;
  const TimePoint now = receive.worker.platform.now();
  const TimePoint previous_end = std::exchange(receive.endpoint->last_transfer_end, now);
  receive.worker.read_policy.record(receive.moving_bytes, was_read,
                                    now - std::max(receive.moving_since, previous_end));
}

void fin_and_complete(RequestImpl& receive) {
  EndpointImpl& endpoint = *receive.endpoint;
  const bool fits = receive.moving_bytes == receive.result.message.length;
  send_fin(endpoint, receive.remote_id, fits ? Outcome::done : Outcome::truncated);
  receive.worker.requests.finish(receive, fits ? Status::ok : Status::truncated);
  note_transfer_ended(endpoint);
}

// The receive that a stream names, if it waits for one from this peer.
RequestImpl* find_receiving(const EndpointImpl& endpoint, StreamId stream) {
  RequestImpl* receive = endpoint.worker.requests.find(static_cast<std::uint64_t>(stream));
  const bool is_valid = receive != nullptr && receive->kind == RequestImpl::Kind::receive &&
                        receive->endpoint == &endpoint &&
                        receive->receive_state == Receive::State::receiving;
  return is_valid ? receive : nullptr;
}

}  // namespace

void fire_receive(RequestImpl& receive, ReceiveEvent event) {
  WorkerImpl& worker = receive.worker;
  EndpointImpl* endpoint = receive.endpoint;
  const bool was_posted = receive.receive_state == Receive::State::posted;
  switch (worker.step<Receive>(receive.receive_state, event, receive.number())) {
    case ReceiveAction::none:
    case ReceiveAction::complete:  // `deliver_eager` takes that step itself
      return;
    case ReceiveAction::read:
      if (endpoint->rdma_lane != nullptr) {
        return endpoint->rdma_lane->start({.kind = Transfer::Kind::read,
                                           .id = receive.number(),
                                           .remote = {receive.remote_address, receive.head.rkey}},
                                          receive.data);
      }
      endpoint->reads.push_back(receive);
      return worker.schedule(*endpoint);
    case ReceiveAction::send_rtr:
      unlist<Queued>(receive);
      return send_control(*endpoint, {.type = PacketType::rtr,
                                      .send_id = receive.remote_id,
                                      .receive_id = receive.number(),
                                      .bytes = receive.moving_bytes});
    case ReceiveAction::fin_and_complete:
      return fin_and_complete(receive);
    case ReceiveAction::withdraw:
      worker.posted.remove(receive);
      return worker.requests.finish(receive, receive.withdrawal);
    case ReceiveAction::give_up_endpoint:
      return give_up_at_deadline(*endpoint);
    case ReceiveAction::fail:
      if (was_posted) worker.posted.remove(receive);
      if (endpoint == nullptr) return worker.requests.finish(receive, Status::aborted);
      return worker.requests.finish(
          receive, endpoint->has_ended() ? endpoint->error.status : Status::closed);
  }
}

void start_moving(RequestImpl& receive, EndpointImpl& from, const Rts& rts) {
  WorkerImpl& worker = receive.worker;
  unlist<Owned>(receive);
  from.transfers.push_back(receive);
  receive.endpoint = &from;
  receive.result.message = from.envelope(rts.head, rts.length);
  receive.data.limit(rts.length);
  receive.moving_bytes = receive.data.remaining();
  receive.remote_id = rts.send_id;
  receive.skip_bytes = 0;
  if (receive.moving_bytes == 0) return fire_receive(receive, ReceiveEvent::rts_empty);

  if (from.rdma_lane != nullptr && rts.address != 0) {
    receive.remote_address = rts.address;
    receive.head.rkey = rts.head.rkey;
    return fire_receive(receive, ReceiveEvent::rts_read);
  }
  const bool may_read =
      worker.config.shm_cross_memory != CrossMemory::never && from.lane->can_read();
  receive.remote_address = may_read ? rts.address : 0;
  if (receive.remote_address == 0) return fire_receive(receive, ReceiveEvent::rts_push);
  receive.moving_since = worker.platform.now();
  fire_receive(receive, choose_read(worker, receive.moving_bytes) ? ReceiveEvent::rts_read
                                                                  : ReceiveEvent::rts_push);
}

void read_some(RequestImpl& receive) {
  EndpointImpl& endpoint = *receive.endpoint;
  const std::size_t done_bytes = receive.moving_bytes - receive.data.remaining();
  Cursor::Batch<std::byte> batch;
  const auto pieces = receive.data.gather(batch, read_bytes_per_turn);
  switch (endpoint.lane->read(receive.remote_address + done_bytes, pieces)) {
    case ReadResult::done:
      break;
    case ReadResult::refused:
      // The stream starts from the first byte again, and what has been read already is skipped.
      receive.remote_address = 0;
      receive.skip_bytes = done_bytes;
      return fire_receive(receive, ReceiveEvent::read_refused);
    case ReadResult::revoked:
      // The lane's failure follows, after the messages that had arrived whole.
      return unlist<Queued>(receive);
  }
  for (const MutableBytes piece : pieces) {
    receive.data.advance(piece.size());
    receive.worker.counters.bytes_read_directly += piece.size();
  }
  if (receive.data.remaining() > 0) return;
  record_speed(receive, true);
  fire_receive(receive, ReceiveEvent::last_byte);
}

void on_payload_read(RequestImpl& receive, bool is_done) {
  receive.remote_address = 0;
  fire_receive(receive, is_done ? ReceiveEvent::last_byte : ReceiveEvent::read_refused);
}

MutableBytes receive_landing(const EndpointImpl& endpoint, StreamId stream) {
  const RequestImpl* receive = find_receiving(endpoint, stream);
  return receive == nullptr || receive->skip_bytes > 0 ? MutableBytes() : receive->data.front();
}

void on_receive_stream(EndpointImpl& endpoint, StreamId stream, ConstBytes piece) {
  Counters& counters = endpoint.worker.counters;
  RequestImpl* receive = find_receiving(endpoint, stream);
  if (receive == nullptr) {
    ++counters.stale_dropped;
    return;
  }
  const std::size_t skipped = std::min(receive->skip_bytes, piece.size());
  receive->skip_bytes -= skipped;
  piece = piece.subspan(skipped);
  if (piece.size() > receive->data.remaining()) {
    return fail_protocol(endpoint, "more data than was asked for");
  }
  receive->data.write(piece);
  counters.bytes_streamed_in += piece.size();
  if (receive->data.remaining() > 0) return;
  record_speed(*receive, false);
  fire_receive(*receive, ReceiveEvent::last_byte);
}

}  // namespace keel::detail
