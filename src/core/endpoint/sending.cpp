// Carries out the eager and rendezvous machines of a send.
#include "core/endpoint/sending.hpp"

#include "core/endpoint/lifecycle.hpp"
#include "core/progress/cancel.hpp"

namespace keel::detail {
namespace {

using SendEvent = RendezvousSend::Event;
using SendAction = RendezvousSend::Action;

void take_payload_back(const RequestImpl& send) {
  if (Lane* lane = send.endpoint->rdma_lane) lane->deregister_payload(send.number());
}

void act(RequestImpl& send, SendAction action) {
  EndpointImpl& endpoint = *send.endpoint;
  Requests& requests = send.worker.requests;
  switch (action) {
    case SendAction::none:
      return;
    case SendAction::withdraw:
      take_payload_back(send);
      return requests.finish(send, send.withdrawal);
    case SendAction::fail_unsent:
      return requests.finish(send, endpoint.error.status);
    case SendAction::send_cancel:
      return send_control(endpoint, {.type = PacketType::cancel, .send_id = send.number()});
    case SendAction::push:
      endpoint.streams.push_back(send);
      return send.worker.schedule(endpoint);
    case SendAction::complete:
      take_payload_back(send);
      requests.finish(send, send.result.cause);
      return note_transfer_ended(endpoint);
    case SendAction::give_up_endpoint:
      return give_up_at_deadline(endpoint);
    case SendAction::fail_unknown:
      return requests.finish(send, Status::outcome_unknown, endpoint.error.status);
  }
}

void fire(RequestImpl& send, SendEvent event) {
  act(send, send.worker.step<RendezvousSend>(send.send_state, event, send.number()));
}

void become_rendezvous(RequestImpl& send) {
  send.kind = RequestImpl::Kind::rendezvous_send;
  const bool is_tagged = send.head.type == PacketType::eager_tag;
  send.head.type = is_tagged ? PacketType::rts_tag : PacketType::rts_active;
}

void fire(RequestImpl& send, EagerSend::Event event) {
  Requests& requests = send.worker.requests;
  switch (send.worker.step<EagerSend>(send.eager_state, event, send.number())) {
    case EagerSend::Action::complete:
      return requests.finish(send, Status::ok);
    case EagerSend::Action::become_rendezvous:
      ++send.worker.counters.budget_fallbacks;
      send.head.flags |= MessageHead::lacked_budget;
      return become_rendezvous(send);
    case EagerSend::Action::withdraw:
      return requests.finish(send, send.withdrawal);
    case EagerSend::Action::fail_unsent:
      return requests.finish(send, send.endpoint->error.status);
  }
}

bool try_send_eager(RequestImpl& send) {
  EndpointImpl& endpoint = *send.endpoint;
  const std::array<ConstBytes, 2> pieces{send.header.bytes(),
                                         send.data.flatten(send.worker.scratch)};
  const std::size_t frame_bytes = sizeof send.head + pieces[0].size() + pieces[1].size();
  if (!try_send(endpoint, bytes_of(send.head), pieces, frame_bytes)) return false;
  spend_credit(endpoint, send.head.type, eager_cost(send.head.type, pieces[1].size()));
  if (!endpoint.streams.empty()) endpoint.shared_turns_left = shared_turns;
  fire(send, EagerSend::Event::accepted);
  return true;
}

// Where the receiver may read the payload; nowhere if it is to be streamed. A loan outlasts a
// refused RTS, since it takes long to make.
Rkey lend_payload(const RequestImpl& send) {
  const EndpointImpl& endpoint = *send.endpoint;
  if (!send.data.is_contiguous()) return {};
  const ConstBytes payload = send.data.front();
  if (endpoint.rdma_lane != nullptr)
    return endpoint.rdma_lane->register_payload(send.number(), payload);
  return {endpoint.lane->can_read() ? reinterpret_cast<std::uintptr_t>(payload.data()) : 0};
}

bool try_send_rts(RequestImpl& send) {
  EndpointImpl& endpoint = *send.endpoint;
  const Rkey loan = lend_payload(send);
  Rts rts{send.head, send.number(), send.data.remaining(), loan.address};
  rts.head.rkey = loan.key;
  const ConstBytes header = send.header.bytes();
  if (!try_send(endpoint, bytes_of(rts), {&header, 1}, sizeof rts + header.size())) return false;
  ++send.worker.counters.rendezvous_offered;
  unlist<Queued>(send);
  endpoint.transfers.push_back(send);
  fire(send, SendEvent::accepted);
  return true;
}

// The send that a reply names, if it is one that this peer has been offered.
RequestImpl* find_offered(EndpointImpl& endpoint, std::uint64_t id) {
  RequestImpl* send = endpoint.worker.requests.find(id);
  if (send != nullptr && send->kind == RequestImpl::Kind::rendezvous_send &&
      send->endpoint == &endpoint) {
    return send;
  }
  ++endpoint.worker.counters.stale_dropped;
  return nullptr;
}

// Nothing if the receiver cannot truthfully say that of a send in this state.
std::optional<Status> status_of(Outcome outcome, const RequestImpl& send) {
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

Request queue_send(EndpointImpl& endpoint, const MessageHead& head, const ConstBuffers& header,
                   const ConstBuffers& data, std::size_t size_bytes, const SendOptions& options) {
  if (!Link::takes_sends(endpoint.state)) return Request(endpoint.refusal());
  WorkerImpl& worker = endpoint.worker;
  RequestImpl* send =
      worker.requests.create(RequestImpl::Kind::eager_send, [&](RequestImpl& fresh) {
        fresh.data.assign(data, size_bytes);
        fresh.header.allocate(worker.blocks, head.header_bytes);
        if (data.is_list())
          worker.scratch.reserve(max_eager_bytes);  // so that `flatten` cannot fail
      });
  if (send == nullptr) return Request(Status::limit_reached);
  send->endpoint = &endpoint;
  send->head = head;
  std::byte* next = send->header.bytes().data();
  for (const ConstBytes piece : header.pieces()) next = std::copy(piece.begin(), piece.end(), next);
  if (options.synchronous) become_rendezvous(*send);

  const bool is_first = endpoint.sends.empty() && !endpoint.blocked;
  endpoint.sends.push_back(*send);
  if (is_first && try_send_queued(*send) && send->kind == RequestImpl::Kind::finished) {
    return Request(worker.requests.test(send->handle()).status);
  }
  start_deadline(*send, options.deadline);
  return send->handle();
}

bool awaits_active_credit(const EndpointImpl& endpoint) noexcept {
  return endpoint.active_room == 0 && !endpoint.sends.empty() &&
         endpoint.sends.front().head.type == PacketType::eager_active &&
         endpoint.sends.front().data.remaining() <= endpoint.eager_limit_bytes;
}

bool try_send_queued(RequestImpl& send) {
  if (send.kind == RequestImpl::Kind::eager_send) {
    // Only now is the lane known, and with it the limit.
    const std::size_t size_bytes = send.data.remaining();
    if (size_bytes > send.endpoint->eager_limit_bytes) {
      become_rendezvous(send);
    } else if (eager_cost(send.head.type, size_bytes) > send.endpoint->budget_bytes) {
      fire(send, EagerSend::Event::no_budget);
    } else {
      return !awaits_active_credit(*send.endpoint) && try_send_eager(send);
    }
  }
  return try_send_rts(send);
}

void on_send_pushed(RequestImpl& send) { fire(send, SendEvent::accepted); }

void on_rtr(EndpointImpl& endpoint, const Control& rtr) {
  RequestImpl* send = find_offered(endpoint, rtr.send_id);
  if (send == nullptr) return;
  if (rtr.bytes == 0 || rtr.bytes > send->data.remaining()) {
    return fail_protocol(endpoint, "an RTR for more bytes than were offered, or for none");
  }
  const auto action =
      endpoint.worker.try_step<RendezvousSend>(send->send_state, SendEvent::rtr, send->number());
  if (!action) return fail_protocol(endpoint, "an RTR for a send that awaits none");
  send->remote_id = rtr.receive_id;
  send->data.limit(rtr.bytes);
  act(*send, *action);
}

void on_fin(EndpointImpl& endpoint, const Control& fin) {
  RequestImpl* send = find_offered(endpoint, fin.send_id);
  if (send == nullptr) return;
  const auto status = status_of(fin.outcome, *send);
  if (!status) return fail_protocol(endpoint, "a FIN with an impossible outcome");
  const auto action =
      endpoint.worker.try_step<RendezvousSend>(send->send_state, SendEvent::fin, send->number());
  if (!action) return fail_protocol(endpoint, "a FIN for a send that awaits none");
  send->result.cause = *status;
  act(*send, *action);
}

void interrupt_send(RequestImpl& send, bool hard) {
  if (send.kind == RequestImpl::Kind::eager_send) return fire(send, EagerSend::Event::cancel);
  fire(send, hard ? SendEvent::hard_deadline : SendEvent::cancel);
}

void lose_send(RequestImpl& send) {
  if (send.kind == RequestImpl::Kind::eager_send) return fire(send, EagerSend::Event::lost);
  fire(send, SendEvent::lost);
}

}  // namespace keel::detail
