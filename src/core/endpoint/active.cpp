// Calls handlers, and settles what they leave undecided.
#include "core/endpoint/active.hpp"

#include <bit>

#include "base/error.hpp"
#include "core/diag/log.hpp"
#include "core/endpoint/channel.hpp"
#include "core/endpoint/credits.hpp"
#include "core/endpoint/unexpected.hpp"

namespace keel::detail {

struct ActiveDelivery {
  EndpointImpl& endpoint;
  const Rts& rts;
  const ActiveMessage& message;
  Claim kept = Claim::none;
};

namespace {

[[gnu::noinline]] void settle_offer(const ActiveDelivery& delivery) {
  EndpointImpl& endpoint = delivery.endpoint;
  if (delivery.kept == Claim::none) {
    return send_fin(endpoint, delivery.rts.send_id, Outcome::declined);
  }
  // A close that is under way does not wait for an offer that was put off.
  Message* offer = endpoint.worker.messages.find(delivery.kept);
  if (offer != nullptr && offer->waiting.is_linked() && endpoint.hold == Hold::released) {
    fire_offer(*offer, RendezvousOffer::Event::closing);
  }
}

// A rendezvous sender is told by its FIN, and an eager one by the answer to its close.
[[gnu::cold, gnu::noinline]] void drop_unhandled(EndpointImpl& endpoint, const Rts& rts) {
  constexpr std::uint64_t always_logged = 16;  // and then ever fewer, so that no peer fills the log
  ++endpoint.worker.counters.no_handler_dropped;
  const std::uint64_t count = ++endpoint.unhandled_count;
  if (count <= always_logged || std::has_single_bit(count)) {
    log_event(endpoint.worker, LogLevel::warning,
              "drops an active message from {}, because its ID {} has no handler; set one with "
              "on_active before the message can arrive ({} from that endpoint so far)",
              endpoint.remote_name, rts.head.tag, count);
  }
  if (rts.head.type == PacketType::rts_active) {
    return send_fin(endpoint, rts.send_id, Outcome::no_handler);
  }
  endpoint.dropped_unhandled_am = true;
}

bool is_same(const ActiveMessage& one, const ActiveMessage& other) {
  return one.header.data() == other.header.data() && one.message.source == other.message.source &&
         one.message.tag == other.message.tag && one.message.length == other.message.length;
}

}  // namespace

void on_active(EndpointImpl& endpoint, const Rts& rts, ConstBytes header, ConstBytes payload) {
  WorkerImpl& worker = endpoint.worker;
  const bool rendezvous = rts.head.type == PacketType::rts_active;
  if (!rendezvous) count_active(endpoint);
  const auto id = static_cast<HandlerId>(rts.head.tag);
  const auto* handler = id == rts.head.tag ? worker.active_handlers.find(id) : nullptr;
  if (handler == nullptr) [[unlikely]]
    return drop_unhandled(endpoint, rts);
  const ActiveMessage message{endpoint.envelope(rts.head, rts.length), header, payload, rendezvous};
  ActiveDelivery delivery{endpoint, rts, message};
  worker.delivery = &delivery;
  worker.call_user([&] { handler->value(message); });
  worker.delivery = nullptr;
  if (rendezvous) settle_offer(delivery);
}

Result<Claim> keep(WorkerImpl& worker, const ActiveMessage& message) {
  ActiveDelivery* delivery = worker.delivery;
  if (delivery == nullptr || !is_same(delivery->message, message) ||
      delivery->kept != Claim::none) {
    return Error{Status::invalid_argument,
                 "an active message can be kept only once, and only inside its own handler"};
  }
  EndpointImpl& endpoint = delivery->endpoint;
  const bool rendezvous = delivery->message.rendezvous;
  if (rendezvous && endpoint.has_ended()) return endpoint.error;
  Message* kept = rendezvous ? store_offer(endpoint, delivery->rts)
                             : store_eager(endpoint, delivery->rts.head, delivery->message.payload);
  if (kept == nullptr) return why_not_stored(worker);
  claim_message(*kept);
  delivery->kept = kept->id;
  return kept->id;
}

}  // namespace keel::detail
