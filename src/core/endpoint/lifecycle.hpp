// An endpoint from its opening to its end: close, failure, and giving back all that it held.
#pragma once

#include <memory>
#include <string_view>

#include "core/api/worker_impl.hpp"

namespace keel::detail {

/// Why an endpoint ends. It only refers to its text, so that making one needs no memory.
struct Cause {
  Cause(Status own_status, std::string_view text) noexcept : status(own_status), message(text) {}
  Cause(const Error& error) noexcept : Cause(error.status, error.message) {}

  Status status;
  std::string_view message;
};

/// The handshake has chosen `lane`.
void open_endpoint(EndpointImpl& endpoint, std::unique_ptr<Lane> lane, std::uint64_t peer_epoch,
                   std::uint64_t budget_bytes) noexcept;

Request post_connected(EndpointImpl& endpoint, const Deadline& deadline);
Request post_close(EndpointImpl& endpoint, const CloseOptions& options);

void fire_link(EndpointImpl& endpoint, Link::Event event);
/// Sends CLOSE or CLOSE_ACK if its time has come.
void advance_close(EndpointImpl& endpoint);
/// A close may have been waiting for this.
inline void note_transfer_ended(EndpointImpl& endpoint) noexcept {
  if (endpoint.state != Link::State::open) endpoint.worker.schedule(endpoint);
}

/// Fences the lane, then completes every operation. The object itself stays until a later turn.
void end_endpoint(EndpointImpl& endpoint, Cause cause) noexcept;
void on_lane_failure(EndpointImpl& endpoint, const Error& failure);
/// The peer had asked for this connection, but has taken ours instead.
void on_withdrawn(EndpointImpl& endpoint);
void give_up_at_deadline(EndpointImpl& endpoint);
[[gnu::cold]] void fail_protocol(EndpointImpl& endpoint, std::string_view what);
[[gnu::cold]] void fail_out_of_memory(EndpointImpl& endpoint) noexcept;

/// Destroys an ended connection, unless the caller, the address table or a message refers to it,
/// or its end has yet to be reported.
void free_if_unused(EndpointImpl& endpoint);

[[nodiscard]] EndpointInfo describe(const EndpointImpl& endpoint);
/// The same, but without its texts if there is no memory for them.
[[nodiscard]] EndpointInfo describe_for_handler(const EndpointImpl& endpoint) noexcept;

}  // namespace keel::detail
