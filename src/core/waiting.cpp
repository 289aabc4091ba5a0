// Carries out the machines of eager messages and offers that wait.
#include "core/waiting.hpp"

#include "base/error.hpp"
#include "core/credits.hpp"
#include "core/lifecycle.hpp"
#include "core/moving.hpp"
#include "core/output.hpp"
#include "core/sending.hpp"
#include "core/trim.hpp"

namespace keel::detail {
namespace {

using OfferEvent = RendezvousOffer::Event;
using OfferAction = RendezvousOffer::Action;

MatchKey offer_key(const Connection& connection, std::uint64_t send_id) {
  return {send_id, ~Tag{0}, connection.id};
}

// Only a CANCEL looks an offer up, so none pays for the index until one comes.
void index_new_offers(Connection& connection) {
  auto next = connection.offers.end();
  while (next != connection.offers.begin() && !std::prev(next)->is_indexed) --next;
  for (; next != connection.offers.end(); ++next) {
    connection.engine.offers.push(offer_key(connection, next->message->rts.send_id), *next);
    next->is_indexed = true;
  }
}

Message* store(Connection& from, const Rts& rts, ConstBytes payload) noexcept {
  Engine& engine = from.engine;
  Message* message = nullptr;
  const bool has_memory = try_allocating([&] {
    message = engine.messages.create(from, rts);
    if (message != nullptr) message->payload.allocate(engine.blocks, payload.size());
  });
  if (message == nullptr) return nullptr;
  if (!has_memory) {
    engine.messages.destroy(*message);
    return nullptr;
  }
  copy_bytes(message->payload.bytes().data(), payload.data(), payload.size());
  engine.unexpected.push(*message, rts.head.tag, from.id, from.worker_key());
  message->arrived_at = engine.requests.recent_time();
  ++from.message_count;
  from.unclaimed.push_back(*message);
  return message;
}

void stop_matching(Message& message) {
  if (message.is_claimed()) return;
  message.connection.engine.unexpected.remove(message);
  unlist<Owned>(message);
  // The abandoned offers before it may now be trailing.
  if (message.connection.has_ended()) message.connection.engine.schedule(message.connection);
}

// The sender no longer waits for this offer's fate.
void detach(Message& offer) {
  if (!offer.waiting.is_linked()) return;
  Connection& connection = offer.connection;
  offer.waiting.unlink();
  if (offer.waiting.is_indexed) {
    connection.engine.offers.remove(offer_key(connection, offer.rts.send_id), offer.waiting);
  }
  note_transfer_ended(connection);
}

void destroy(Message& message) {
  Connection& connection = message.connection;
  Engine& engine = connection.engine;
  stop_matching(message);
  engine.unexpected_bytes -= message.cost_bytes;
  release_budget(connection, message.cost_bytes);
  engine.messages.destroy(message);
  if (engine.messages.has_become_sparse() || engine.blocks.has_freed_much()) trim_soon(engine);
  if (--connection.message_count == 0 && connection.has_ended()) engine.schedule(connection);
}

void fire_eager(Message& message, EagerMessage::Event event, Operation* receive) {
  Engine& engine = message.connection.engine;
  switch (engine.step<EagerMessage>(message.eager_state, event, message.number())) {
    case EagerMessage::Action::set_aside:
      return stop_matching(message);
    case EagerMessage::Action::deliver:
      KEEL_ASSERT(receive != nullptr);
      deliver_eager(*receive, message.connection, message.rts.head, message.payload.bytes());
      return destroy(message);
    case EagerMessage::Action::drop:
      return destroy(message);
  }
}

void fail_receive(const Message& offer, Operation& receive) {
  const Connection& from = offer.connection;
  const bool was_refused = !from.has_ended() || from.closed_in_order;
  receive.result.message = from.envelope(offer.rts.head, offer.rts.length);
  receive.engine.requests.finish(receive, was_refused ? Status::closed : from.error.status);
}

void fire(Message& offer, OfferEvent event, Operation* receive) {
  Connection& connection = offer.connection;
  switch (connection.engine.step<RendezvousOffer>(offer.offer_state, event, offer.number())) {
    case OfferAction::none:
      return;
    case OfferAction::set_aside:
      return stop_matching(offer);
    case OfferAction::move:
      start_moving(*receive, connection, offer.rts);
      break;
    case OfferAction::fin_declined:
      send_fin(connection, offer.rts.send_id, Outcome::declined);
      break;
    case OfferAction::fin_cancelled:
      send_fin(connection, offer.rts.send_id, Outcome::cancelled);
      break;
    case OfferAction::fin_closed:
      send_fin(connection, offer.rts.send_id, Outcome::closed);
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

Message* store_eager(Connection& from, const MessageHead& head, ConstBytes payload) noexcept {
  Message* message = store(from, {head, 0, payload.size(), 0}, payload);
  if (message == nullptr) return nullptr;
  message->cost_bytes = static_cast<std::uint32_t>(eager_cost(head.type, payload.size()));
  from.engine.unexpected_bytes += message->cost_bytes;
  return message;
}

Message* store_offer(Connection& from, const Rts& rts) noexcept {
  Message* offer = store(from, rts, {});
  if (offer == nullptr) return nullptr;
  offer->waiting.message = offer;
  from.offers.push_back(offer->waiting);
  return offer;
}

Error why_not_stored(const Engine& engine) noexcept {
  if (engine.messages.size() < decltype(engine.messages)::capacity) return out_of_memory();
  return make_error(Status::limit_reached, "the worker holds 2^24 messages already");
}

void claim_message(Message& message) {
  if (message.is_offer()) return fire(message, OfferEvent::claim, nullptr);
  fire_eager(message, EagerMessage::Event::claim, nullptr);
}

void receive_message(Message& message, Operation& receive) {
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
void on_cancel(Connection& connection, const Control& cancel) {
  Engine& engine = connection.engine;
  index_new_offers(connection);
  Message::Waiting* waiting = engine.offers.oldest(offer_key(connection, cancel.send_id));
  if (waiting == nullptr) {
    ++engine.counters.stale_dropped;
    return;
  }
  fire_offer(*waiting->message, OfferEvent::cancel);
}

// After a close, only a receive that names the peer's table entry can still expect the error.
void drop_trailing_offers(Connection& connection) {
  if (connection.hold != Hold::released || connection.peer() != Peer::none) return;
  while (!connection.unclaimed.empty() && connection.unclaimed.back().is_abandoned()) {
    discard_message(connection.unclaimed.back());
  }
}

void limit_trailing_offers(Connection& connection) {
  constexpr std::size_t most_kept = 16384;
  drop_trailing_offers(connection);
  List<Message, Owned>& messages = connection.unclaimed;
  std::size_t count = 0;
  for (auto last = messages.rbegin(); last != messages.rend() && last->is_abandoned(); ++last) {
    ++count;
  }
  for (; count > most_kept; --count) discard_message(messages.back());
}

void drop_unclaimed_messages(Connection& connection) {
  while (!connection.unclaimed.empty()) discard_message(connection.unclaimed.front());
}

}  // namespace keel::detail
