// Carries out the machines of eager messages and offers that wait.
#include "core/endpoint/unexpected.hpp"

#include "base/error.hpp"
#include "core/endpoint/channel.hpp"
#include "core/endpoint/credits.hpp"
#include "core/endpoint/lifecycle.hpp"
#include "core/endpoint/rndv_receive.hpp"
#include "core/endpoint/sending.hpp"
#include "core/progress/trim.hpp"

namespace keel::detail {
namespace {

using OfferEvent = RendezvousOffer::Event;
using OfferAction = RendezvousOffer::Action;

MatchKey offer_key(const EndpointImpl& endpoint, std::uint64_t send_id) {
  return {send_id, ~Tag{0}, endpoint.id};
}

// Only a CANCEL looks an offer up, so none pays for the index until one comes.
void index_new_offers(EndpointImpl& endpoint) {
  auto next = endpoint.offers.end();
  while (next != endpoint.offers.begin() && !std::prev(next)->is_indexed) --next;
  for (; next != endpoint.offers.end(); ++next) {
    endpoint.worker.offers.push(offer_key(endpoint, next->message->rts.send_id), *next);
    next->is_indexed = true;
  }
}

Message* store(EndpointImpl& from, const Rts& rts, ConstBytes payload) noexcept {
  WorkerImpl& worker = from.worker;
  Message* message = nullptr;
  const bool has_memory = try_allocating([&] {
    message = worker.messages.create(from, rts);
    if (message != nullptr) message->payload.allocate(worker.blocks, payload.size());
  });
  if (message == nullptr) return nullptr;
  if (!has_memory) {
    worker.messages.destroy(*message);
    return nullptr;
  }
  copy_bytes(message->payload.bytes().data(), payload.data(), payload.size());
  worker.unexpected.push(*message, rts.head.tag, from.id, from.worker_key());
  message->arrived_at = worker.requests.recent_time();
  ++from.message_count;
  from.unclaimed.push_back(*message);
  return message;
}

void stop_matching(Message& message) {
  if (message.is_claimed()) return;
  message.endpoint.worker.unexpected.remove(message);
  unlist<Owned>(message);
  // The abandoned offers before it may now be trailing.
  if (message.endpoint.has_ended()) message.endpoint.worker.schedule(message.endpoint);
}

// The sender no longer waits for this offer's fate.
void detach(Message& offer) {
  if (!offer.waiting.is_linked()) return;
  EndpointImpl& endpoint = offer.endpoint;
  offer.waiting.unlink();
  if (offer.waiting.is_indexed) {
    endpoint.worker.offers.remove(offer_key(endpoint, offer.rts.send_id), offer.waiting);
  }
  note_transfer_ended(endpoint);
}

void destroy(Message& message) {
  EndpointImpl& endpoint = message.endpoint;
  WorkerImpl& worker = endpoint.worker;
  stop_matching(message);
  worker.unexpected_bytes -= message.cost_bytes;
  release_budget(endpoint, message.cost_bytes);
  worker.messages.destroy(message);
  if (worker.messages.has_become_sparse() || worker.blocks.has_freed_much()) trim_soon(worker);
  if (--endpoint.message_count == 0 && endpoint.has_ended()) worker.schedule(endpoint);
}

void fire_eager(Message& message, EagerMessage::Event event, RequestImpl* receive) {
  WorkerImpl& worker = message.endpoint.worker;
  switch (worker.step<EagerMessage>(message.eager_state, event, message.number())) {
    case EagerMessage::Action::set_aside:
      return stop_matching(message);
    case EagerMessage::Action::deliver:
      KEEL_ASSERT(receive != nullptr);
      deliver_eager(*receive, message.endpoint, message.rts.head, message.payload.bytes());
      return destroy(message);
    case EagerMessage::Action::drop:
      return destroy(message);
  }
}

void fail_receive(const Message& offer, RequestImpl& receive) {
  const EndpointImpl& from = offer.endpoint;
  const bool was_refused = !from.has_ended() || from.closed_in_order;
  receive.result.message = from.envelope(offer.rts.head, offer.rts.length);
  receive.worker.requests.finish(receive, was_refused ? Status::closed : from.error.status);
}

void fire(Message& offer, OfferEvent event, RequestImpl* receive) {
  EndpointImpl& endpoint = offer.endpoint;
  switch (endpoint.worker.step<RendezvousOffer>(offer.offer_state, event, offer.number())) {
    case OfferAction::none:
      return;
    case OfferAction::set_aside:
      return stop_matching(offer);
    case OfferAction::move:
      start_moving(*receive, endpoint, offer.rts);
      break;
    case OfferAction::fin_declined:
      send_fin(endpoint, offer.rts.send_id, Outcome::declined);
      break;
    case OfferAction::fin_cancelled:
      send_fin(endpoint, offer.rts.send_id, Outcome::cancelled);
      break;
    case OfferAction::fin_closed:
      send_fin(endpoint, offer.rts.send_id, Outcome::closed);
      break;
    case OfferAction::fail_receive:
      fail_receive(offer, *receive);
      break;
    case OfferAction::detach:
    case OfferAction::drop:
      break;
  }
  detach(offer);
  if (offer.offer_state == RendezvousOffer::State::done) destroy(offer);
}

}  // namespace

Message* store_eager(EndpointImpl& from, const MessageHead& head, ConstBytes payload) noexcept {
  Message* message = store(from, {head, 0, payload.size(), 0}, payload);
  if (message == nullptr) return nullptr;
  message->cost_bytes = static_cast<std::uint32_t>(eager_cost(head.type, payload.size()));
  from.worker.unexpected_bytes += message->cost_bytes;
  return message;
}

Message* store_offer(EndpointImpl& from, const Rts& rts) noexcept {
  Message* offer = store(from, rts, {});
  if (offer == nullptr) return nullptr;
  offer->waiting.message = offer;
  from.offers.push_back(offer->waiting);
  return offer;
}

Error why_not_stored(const WorkerImpl& worker) noexcept {
  if (worker.messages.size() < decltype(worker.messages)::capacity) return out_of_memory();
  return make_error(Status::limit_reached, "the worker holds 2^24 messages already");
}

void claim_message(Message& message) {
  if (message.is_offer()) return fire(message, OfferEvent::claim, nullptr);
  fire_eager(message, EagerMessage::Event::claim, nullptr);
}

void receive_message(Message& message, RequestImpl& receive) {
  if (message.is_offer()) return fire(message, OfferEvent::receive, &receive);
  fire_eager(message, EagerMessage::Event::receive, &receive);
}

void discard_message(Message& message) {
  if (message.is_offer()) return fire(message, OfferEvent::discard, nullptr);
  fire_eager(message, EagerMessage::Event::discard, nullptr);
}

void fire_offer(Message& offer, OfferEvent event) { fire(offer, event, nullptr); }

// An offer that is moving or done is in no table, and its FIN tells the sender that it was too
// late.
void on_cancel(EndpointImpl& endpoint, const Control& cancel) {
  WorkerImpl& worker = endpoint.worker;
  index_new_offers(endpoint);
  Message::Waiting* waiting = worker.offers.oldest(offer_key(endpoint, cancel.send_id));
  if (waiting == nullptr) {
    ++worker.counters.stale_dropped;
    return;
  }
  fire_offer(*waiting->message, OfferEvent::cancel);
}

// After a close, only a receive that names the peer's table entry can still expect the error.
void drop_trailing_offers(EndpointImpl& endpoint) {
  if (endpoint.hold != Hold::released || endpoint.peer() != Peer::none) return;
  while (!endpoint.unclaimed.empty() && endpoint.unclaimed.back().is_abandoned()) {
    discard_message(endpoint.unclaimed.back());
  }
}

void limit_trailing_offers(EndpointImpl& endpoint) {
  constexpr std::size_t most_kept = 16384;
  drop_trailing_offers(endpoint);
  List<Message, Owned>& messages = endpoint.unclaimed;
  std::size_t count = 0;
  for (auto last = messages.rbegin(); last != messages.rend() && last->is_abandoned(); ++last) {
    ++count;
  }
  for (; count > most_kept; --count) discard_message(messages.back());
}

void drop_unclaimed_messages(EndpointImpl& endpoint) {
  while (!endpoint.unclaimed.empty()) discard_message(endpoint.unclaimed.front());
}

}  // namespace keel::detail
