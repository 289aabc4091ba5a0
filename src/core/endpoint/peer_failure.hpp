// Keeps a failure from vanishing when an address-table entry moves on to a new endpoint that the
// program has not asked for by closing the failed one, as when the peer reconnects. Whatever the
// old endpoint may have lost is reported once, on the new one:
//
//   - messages from the peer, by the next receive that names the peer and finds no older message;
//   - eager messages to the peer, by the graceful close;
//   - puts and atomics, by the next flush.
#pragma once

namespace keel::detail {

struct EndpointImpl;

/// Just before this side ends the endpoint: tells the peer if it has been sent every message.
void send_abort(EndpointImpl& endpoint) noexcept;
/// If the endpoint has failed and been replaced, passes what it may have lost on to the new one.
void pass_failure_on(EndpointImpl& older) noexcept;

}  // namespace keel::detail
