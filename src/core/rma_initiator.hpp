// The initiator's side of remote memory access, for operations that did not finish in their call.
#pragma once

#include "core/engine.hpp"
#include "core/rma_link.hpp"

namespace keel::detail {

RmaInitiator& make_initiator(Connection& connection);
/// Notes the ways to the peer's memory that the lane has.
void attach_lane(RmaInitiator& initiator, Lane& lane);

/// The endpoint's initiator, marked for the worker's next flush.
inline RmaInitiator& use_initiator(Connection& connection) {
  RmaInitiator& initiator =
      connection.initiator ? *connection.initiator : make_initiator(connection);
  if (!initiator.is_linked()) connection.engine.unflushed.push_back(initiator);
  return initiator;
}

/// Why an operation's outcome is unknown. A mapped put learns of the peer's close before its
/// endpoint does.
[[nodiscard]] inline Status cause_of_unknown(const RmaInitiator& initiator) noexcept {
  const Connection& connection = initiator.connection;
  return connection.has_ended() ? connection.error.status : Status::peer_failed;
}

/// Keeps an error for the next flush. A cancel is what the caller wanted, and is none.
inline void note_outcome(RmaInitiator& initiator, Status status) noexcept {
  if (status == Status::ok || status == Status::cancelled) return;
  const bool has_cause = status == Status::outcome_unknown;
  initiator.first_error.note({status, has_cause ? cause_of_unknown(initiator) : status});
}

/// At the end of the queue; null if the worker has 2^24 requests already, or no memory.
Operation* create_rma_operation(RmaInitiator& initiator, const RmaOrder& order);
[[nodiscard]] RmaOrder& order_of(Operation& operation) noexcept;

/// Serves a bounded part of the queue. If memory runs out, it ends the endpoint.
void issue_queued(RmaInitiator& initiator);
/// Ends the wait of a target that sleeps, after a signal that it has had no packet for.
void wake_target(Connection& connection);

void fire_rma(Operation& operation, RmaRequest::Event event);
void on_answer(Connection& connection, Reader reader);
/// The get that a stream names, if this peer's next answer is for it.
[[nodiscard]] Operation* find_streamed_get(const Connection& connection, StreamId stream);

/// Whether CLOSE may follow: all has gone out, and the peer has been asked how it went.
[[nodiscard]] bool has_issued_all(RmaInitiator& initiator);
/// Its endpoint has ended.
void lose_all(RmaInitiator& initiator);

}  // namespace keel::detail
