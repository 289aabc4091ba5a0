// Calls handlers, and settles what they leave undecided.
#include "core/active.hpp"

#include "core/output.hpp"
#include "core/waiting.hpp"

namespace keel::detail {

struct ActiveDelivery {
  Connection& connection;
  const Rts& rts;
  const ActiveMessage& message;
  Claim kept = Claim::none;
};

namespace {

[[gnu::noinline]] void settle_offer(const ActiveDelivery& delivery) {
  Connection& connection = delivery.connection;
  if (delivery.kept == Claim::none) {
    return send_fin(connection, delivery.rts.send_id, Outcome::declined);
  }
  // A close that is under way does not wait for an offer that was put off.
  Message* offer = connection.engine.messages.find(delivery.kept);
  if (offer != nullptr && offer->waiting.is_linked() && connection.hold == Hold::released) {
    fire_offer(*offer, RendezvousOffer::Event::closing);
  }
}

bool is_same(const ActiveMessage& one, const ActiveMessage& other) {
  return one.header.data() == other.header.data() && one.message.source == other.message.source &&
         one.message.tag == other.message.tag && one.message.length == other.message.length;
}

}  // namespace

void on_active(Connection& connection, const Rts& rts, ConstBytes header, ConstBytes payload) {
  Engine& engine = connection.engine;
  const bool rendezvous = rts.head.type == PacketType::rts_active;
  const auto id = static_cast<HandlerId>(rts.head.tag);
  const auto* handler = id == rts.head.tag ? engine.active_handlers.find(id) : nullptr;
  if (handler == nullptr) [[unlikely]] {
    ++engine.counters.no_handler_dropped;
    if (rendezvous) send_fin(connection, rts.send_id, Outcome::no_handler);
    return;
  }
  const ActiveMessage message{connection.envelope(rts.head, rts.length), header, payload,
                              rendezvous};
  ActiveDelivery delivery{connection, rts, message};
  engine.delivery = &delivery;
  engine.call_user([&] { handler->value(message); });
  engine.delivery = nullptr;
  if (rendezvous) settle_offer(delivery);
}

Result<Claim> keep(Engine& engine, const ActiveMessage& message) {
  ActiveDelivery* delivery = engine.delivery;
  if (delivery == nullptr || !is_same(delivery->message, message) ||
      delivery->kept != Claim::none) {
    return Error{Status::invalid_argument,
                 "an active message can be kept only once, and only inside its own handler"};
  }
  Connection& connection = delivery->connection;
  const bool rendezvous = delivery->message.rendezvous;
  if (rendezvous && connection.has_ended()) return connection.error;
  Message* kept = rendezvous
                      ? store_offer(connection, delivery->rts)
                      : store_eager(connection, delivery->rts.head, delivery->message.payload);
  if (kept == nullptr)
    return Error{Status::limit_reached, "the worker holds 2^24 messages already"};
  claim_message(*kept);
  delivery->kept = kept->id;
  return kept->id;
}

}  // namespace keel::detail
