// The initiator's side of remote memory access, for operations that did not finish in their call.
#pragma once

#include "core/api/worker_impl.hpp"
#include "core/endpoint/rma_link.hpp"

namespace keel::detail {

RmaInitiator& make_initiator(EndpointImpl& endpoint);
/// Notes the ways to the peer's memory that the lane has.
void attach_lane(RmaInitiator& initiator, Lane& lane);

/// The endpoint's initiator, marked for the worker's next flush.
inline RmaInitiator& use_initiator(EndpointImpl& endpoint) {
  RmaInitiator& initiator = endpoint.initiator ? *endpoint.initiator : make_initiator(endpoint);
  if (!initiator.is_linked()) endpoint.worker.unflushed.push_back(initiator);
  return initiator;
}

/// Why an operation's outcome is unknown. A mapped put learns of the peer's close before its
/// endpoint does.
[[nodiscard]] inline Status cause_of_unknown(const RmaInitiator& initiator) noexcept {
  const EndpointImpl& endpoint = initiator.endpoint;
  return endpoint.has_ended() ? endpoint.error.status : Status::peer_failed;
}

/// Keeps an error for the next flush. A cancel is what the caller wanted, and is none.
inline void note_outcome(RmaInitiator& initiator, Status status) noexcept {
  if (status == Status::ok || status == Status::cancelled) return;
  const bool has_cause = status == Status::outcome_unknown;
  initiator.first_error.note({status, has_cause ? cause_of_unknown(initiator) : status});
}

/// At the end of the queue; null if the worker has 2^24 requests already, or no memory.
RequestImpl* create_rma_operation(RmaInitiator& initiator, const WorkRequest& order);
[[nodiscard]] WorkRequest& order_of(RequestImpl& operation) noexcept;

/// Serves a bounded part of the queue. If memory runs out, it ends the endpoint.
void issue_queued(RmaInitiator& initiator);
/// Ends the wait of a target that sleeps, after a signal that it has had no packet for.
void wake_target(EndpointImpl& endpoint);

void fire_rma(RequestImpl& operation, RmaRequest::Event event);
void on_answer(EndpointImpl& endpoint, Reader reader);
/// The get that a stream names, if this peer's next answer is for it.
[[nodiscard]] RequestImpl* find_streamed_get(const EndpointImpl& endpoint, StreamId stream);

/// Whether CLOSE may follow: all has gone out, and the peer has been asked how it went.
[[nodiscard]] bool has_issued_all(RmaInitiator& initiator);
/// Its endpoint has ended.
void lose_all(RmaInitiator& initiator);

}  // namespace keel::detail
