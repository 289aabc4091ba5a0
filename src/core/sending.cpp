// Carries out the eager and rendezvous machines of a send.
#include "core/sending.hpp"

#include "core/interrupt.hpp"
#include "core/lifecycle.hpp"

namespace keel::detail {
namespace {

using SendEvent = RendezvousSend::Event;
using SendAction = RendezvousSend::Action;

void take_payload_back(const Operation& send) {
  if (RdmaLane* lane = send.connection->rdma_lane) lane->take_back(send.number());
}

void act(Operation& send, SendAction action) {
  Connection& connection = *send.connection;
  Requests& requests = send.engine.requests;
  switch (action) {
    case SendAction::none:
      return;
    case SendAction::withdraw:
      take_payload_back(send);
      return requests.finish(send, send.withdrawal);
    case SendAction::fail_unsent:
      return requests.finish(send, connection.error.status);
    case SendAction::send_cancel:
      return send_control(connection, {.type = PacketType::cancel, .send_id = send.number()});
    case SendAction::push:
      connection.streams.push_back(send);
      return send.engine.schedule(connection);
    case SendAction::complete:
      take_payload_back(send);
      requests.finish(send, send.result.cause);
      return note_transfer_ended(connection);
    case SendAction::give_up_endpoint:
      return give_up_at_deadline(connection);
    case SendAction::fail_unknown:
      return requests.finish(send, Status::outcome_unknown, connection.error.status);
  }
}

void fire(Operation& send, SendEvent event) {
  act(send, send.engine.step<RendezvousSend>(send.send_state, event, send.number()));
}

void become_rendezvous(Operation& send) {
  send.kind = Operation::Kind::rendezvous_send;
  const bool is_tagged = send.head.type == PacketType::eager_tag;
  send.head.type = is_tagged ? PacketType::rts_tag : PacketType::rts_active;
}

void fire(Operation& send, EagerSend::Event event) {
  Requests& requests = send.engine.requests;
  switch (send.engine.step<EagerSend>(send.eager_state, event, send.number())) {
    case EagerSend::Action::complete:
      return requests.finish(send, Status::ok);
    case EagerSend::Action::become_rendezvous:
      ++send.engine.counters.budget_fallbacks;
      send.head.flags |= MessageHead::lacked_budget;
      return become_rendezvous(send);
    case EagerSend::Action::withdraw:
      return requests.finish(send, send.withdrawal);
    case EagerSend::Action::fail_unsent:
      return requests.finish(send, send.connection->error.status);
  }
}

bool try_send_eager(Operation& send) {
  Connection& connection = *send.connection;
  const std::array<ConstBytes, 2> pieces{send.header.bytes(),
                                         send.data.flatten(send.engine.scratch)};
  const std::size_t frame_bytes = sizeof send.head + pieces[0].size() + pieces[1].size();
  if (!try_send(connection, bytes_of(send.head), pieces, frame_bytes)) return false;
  spend_credit(connection, send.head.type, eager_cost(send.head.type, pieces[1].size()));
  if (!connection.streams.empty()) connection.shared_turns_left = shared_turns;
  fire(send, EagerSend::Event::accepted);
  return true;
}

// Where the receiver may read the payload; nowhere if it is to be streamed. A loan outlasts a
// refused RTS, since it takes long to make.
DeviceKey lend_payload(const Operation& send) {
  const Connection& connection = *send.connection;
  if (!send.data.is_contiguous()) return {};
  const ConstBytes payload = send.data.front();
  if (connection.rdma_lane != nullptr) return connection.rdma_lane->lend(send.number(), payload);
  return {connection.lane->can_read() ? reinterpret_cast<std::uintptr_t>(payload.data()) : 0};
}

bool try_send_rts(Operation& send) {
  Connection& connection = *send.connection;
  const DeviceKey loan = lend_payload(send);
  Rts rts{send.head, send.number(), send.data.remaining(), loan.address};
  rts.head.device_key = loan.key;
  const ConstBytes header = send.header.bytes();
  if (!try_send(connection, bytes_of(rts), {&header, 1}, sizeof rts + header.size())) return false;
  ++send.engine.counters.rendezvous_offered;
  unlist<Queued>(send);
  connection.transfers.push_back(send);
  fire(send, SendEvent::accepted);
  return true;
}

// The send that a reply names, if it is one that this peer has been offered.
Operation* find_offered(Connection& connection, std::uint64_t id) {
  Operation* send = connection.engine.requests.find(id);
  if (send != nullptr && send->kind == Operation::Kind::rendezvous_send &&
      send->connection == &connection) {
    return send;
  }
  ++connection.engine.counters.stale_dropped;
  return nullptr;
}

// Nothing if the receiver cannot truthfully say that of a send in this state.
std::optional<Status> status_of(Outcome outcome, const Operation& send) {
  if (outcome == Outcome::done) return Status::ok;
  if (outcome == Outcome::truncated) return Status::truncated;
  if (send.send_state == RendezvousSend::State::pushed) return std::nullopt;
  if (outcome == Outcome::declined) return Status::declined;
  if (outcome == Outcome::no_handler) return Status::no_handler;
  if (outcome == Outcome::closed) return Status::closed;
  if (outcome == Outcome::cancelled && send.send_state == RendezvousSend::State::cancelling) {
    return send.withdrawal;
  }
  return std::nullopt;
}

}  // namespace

Request queue_send(Connection& connection, const MessageHead& head, const ConstBuffers& header,
                   const ConstBuffers& data, std::size_t size_bytes, const SendOptions& options) {
  if (!Link::takes_sends(connection.state)) return Request(connection.refusal());
  Engine& engine = connection.engine;
  Operation* send = engine.requests.create(Operation::Kind::eager_send, [&](Operation& fresh) {
    fresh.data.assign(data, size_bytes);
    fresh.header.allocate(engine.blocks, head.header_bytes);
    if (data.is_list()) engine.scratch.reserve(max_eager_bytes);  // so that `flatten` cannot fail
  });
  if (send == nullptr) return Request(Status::limit_reached);
  send->connection = &connection;
  send->head = head;
  std::byte* next = send->header.bytes().data();
  for (const ConstBytes piece : header.pieces()) next = std::copy(piece.begin(), piece.end(), next);
  if (options.synchronous) become_rendezvous(*send);

  const bool is_first = connection.sends.empty() && !connection.blocked;
  connection.sends.push_back(*send);
  if (is_first && try_send_queued(*send) && send->kind == Operation::Kind::finished) {
    return Request(engine.requests.test(send->handle()).status);
  }
  start_deadline(*send, options.deadline);
  return send->handle();
}

bool awaits_active_credit(const Connection& connection) noexcept {
  return connection.active_room == 0 && !connection.sends.empty() &&
         connection.sends.front().head.type == PacketType::eager_active &&
         connection.sends.front().data.remaining() <= connection.eager_limit_bytes;
}

bool try_send_queued(Operation& send) {
  if (send.kind == Operation::Kind::eager_send) {
    // Only now is the lane known, and with it the limit.
    const std::size_t size_bytes = send.data.remaining();
    if (size_bytes > send.connection->eager_limit_bytes) {
      become_rendezvous(send);
    } else if (eager_cost(send.head.type, size_bytes) > send.connection->budget_bytes) {
      fire(send, EagerSend::Event::no_budget);
    } else {
      return !awaits_active_credit(*send.connection) && try_send_eager(send);
    }
  }
  return try_send_rts(send);
}

void on_send_pushed(Operation& send) { fire(send, SendEvent::accepted); }

void on_rtr(Connection& connection, const Control& rtr) {
  Operation* send = find_offered(connection, rtr.send_id);
  if (send == nullptr) return;
  if (rtr.bytes == 0 || rtr.bytes > send->data.remaining()) {
    return fail_protocol(connection, "an RTR for more bytes than were offered, or for none");
  }
  const auto action =
      connection.engine.try_step<RendezvousSend>(send->send_state, SendEvent::rtr, send->number());
  if (!action) return fail_protocol(connection, "an RTR for a send that awaits none");
  send->remote_id = rtr.receive_id;
  send->data.limit(rtr.bytes);
  act(*send, *action);
}

void on_fin(Connection& connection, const Control& fin) {
  Operation* send = find_offered(connection, fin.send_id);
  if (send == nullptr) return;
  const auto status = status_of(fin.outcome, *send);
  if (!status) return fail_protocol(connection, "a FIN with an impossible outcome");
  const auto action =
      connection.engine.try_step<RendezvousSend>(send->send_state, SendEvent::fin, send->number());
  if (!action) return fail_protocol(connection, "a FIN for a send that awaits none");
  send->result.cause = *status;
  act(*send, *action);
}

void interrupt_send(Operation& send, bool hard) {
  if (send.kind == Operation::Kind::eager_send) return fire(send, EagerSend::Event::cancel);
  fire(send, hard ? SendEvent::hard_deadline : SendEvent::cancel);
}

void lose_send(Operation& send) {
  if (send.kind == Operation::Kind::eager_send) return fire(send, EagerSend::Event::lost);
  fire(send, SendEvent::lost);
}

}  // namespace keel::detail
