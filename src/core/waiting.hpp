// The messages that are here before their receives: unexpected, or claimed.
#pragma once

#include "core/engine.hpp"

namespace keel::detail {

/// Keeps a copy of a whole message. Null if the worker has 2^24 messages already.
Message* store_eager(Connection& from, const MessageHead& head, ConstBytes payload);
/// Keeps an RTS. Null as above.
Message* store_offer(Connection& from, const Rts& rts);

void claim_message(Message& message);
/// `receive` takes the message, which is then gone.
void receive_message(Message& message, Operation& receive);
void discard_message(Message& message);

/// For the events that do not come from the caller. The message may be gone afterwards.
void fire_offer(Message& offer, RendezvousOffer::Event event);
void on_cancel(Connection& connection, const Control& cancel);

[[gnu::noinline]] void send_credit(Connection& connection);

/// Gives a message's cost back to its sender.
inline void release_budget(Connection& connection, std::uint64_t cost_bytes) {
  connection.engine.budgets.release(connection.account, cost_bytes);
  if (connection.account.grant_is_due()) [[unlikely]]
    send_credit(connection);
}

}  // namespace keel::detail
