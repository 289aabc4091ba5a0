// Calls handlers, and settles what they leave undecided.
#include "core/active.hpp"

#include <bit>

#include "base/error.hpp"
#include "core/credits.hpp"
#include "core/narration.hpp"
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

// A rendezvous sender is told by its FIN, and an eager one by the answer to its close.
[[gnu::cold, gnu::noinline]] void drop_unhandled(Connection& connection, const Rts& rts) {
  constexpr std::uint64_t always_logged = 16;  // and then ever fewer, so that no peer fills the log
  ++connection.engine.counters.no_handler_dropped;
  const std::uint64_t count = ++connection.unhandled_count;
  if (count <= always_logged || std::has_single_bit(count)) {
    narrate(connection.engine, LogLevel::warning,
            "drops an active message from {}, because its ID {} has no handler; set one with "
            "on_active before the message can arrive ({} from that endpoint so far)",
            connection.remote_name, rts.head.tag, count);
  }
  if (rts.head.type == PacketType::rts_active) {
    return send_fin(connection, rts.send_id, Outcome::no_handler);
  }
  connection.dropped_unhandled_am = true;
}

bool is_same(const ActiveMessage& one, const ActiveMessage& other) {
  return one.header.data() == other.header.data() && one.message.source == other.message.source &&
         one.message.tag == other.message.tag && one.message.length == other.message.length;
}

}  // namespace

void on_active(Connection& connection, const Rts& rts, ConstBytes header, ConstBytes payload) {
  Engine& engine = connection.engine;
  const bool rendezvous = rts.head.type == PacketType::rts_active;
  if (!rendezvous) count_active(connection);
  const auto id = static_cast<HandlerId>(rts.head.tag);
  const auto* handler = id == rts.head.tag ? engine.active_handlers.find(id) : nullptr;
  if (handler == nullptr) [[unlikely]]
    return drop_unhandled(connection, rts);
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
  if (kept == nullptr) return why_not_stored(engine);
  claim_message(*kept);
  delivery->kept = kept->id;
  return kept->id;
}

}  // namespace keel::detail
