// The messages that are here before their receives: unexpected, or claimed.
#pragma once

#include "core/api/worker_impl.hpp"

namespace keel::detail {

/// Keeps a copy of a whole message. If that gives null, nothing has happened: ask `why_not_stored`.
Message* store_eager(EndpointImpl& from, const MessageHead& head, ConstBytes payload) noexcept;
/// Keeps an RTS. Null as above.
Message* store_offer(EndpointImpl& from, const Rts& rts) noexcept;
[[nodiscard]] Error why_not_stored(const WorkerImpl& worker) noexcept;

void claim_message(Message& message);
/// `receive` takes the message, which is then gone.
void receive_message(Message& message, RequestImpl& receive);
void discard_message(Message& message);

/// For the events that do not come from the caller. The message may be gone afterwards.
void fire_offer(Message& offer, RendezvousOffer::Event event);
void on_cancel(EndpointImpl& endpoint, const Control& cancel);

// An offer whose sender has gone, or has been turned down, is abandoned. It keeps its place among
// the messages, so that the receive that matches it gets the error, and not a later message.

/// Drops the *trailing* ones, which no other message follows, if the ended endpoint has been
/// closed.
void drop_trailing_offers(EndpointImpl& endpoint);
/// At the endpoint's end: the same, and else keeps only so many, so that a flood leaves little.
void limit_trailing_offers(EndpointImpl& endpoint);
/// After the endpoint's end: drops all its messages but the claimed ones.
void drop_unclaimed_messages(EndpointImpl& endpoint);

}  // namespace keel::detail
