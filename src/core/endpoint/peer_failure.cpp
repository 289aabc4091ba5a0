// Moves the unreported losses of a failed endpoint to its successor.
#include "core/endpoint/peer_failure.hpp"

#include "base/error.hpp"
#include "core/endpoint/channel.hpp"
#include "core/endpoint/rma_initiator.hpp"

namespace keel::detail {
namespace {

void pass_on(Status& from, Status& to) noexcept {
  const Status status = std::exchange(from, Status::ok);
  if (to == Status::ok) to = status;
}

}  // namespace

void send_abort(EndpointImpl& endpoint) noexcept {
  const bool is_before_close =
      endpoint.state == Link::State::open || endpoint.state == Link::State::draining;
  if (endpoint.remote == nullptr || !is_before_close || !endpoint.sends.empty() ||
      !endpoint.accept_packet.empty()) {
    return;
  }
  const Control packet{.type = PacketType::abort};
  (void)try_send(endpoint, bytes_of(packet));
}

void pass_failure_on(EndpointImpl& older) noexcept {
  if (!older.has_ended() || older.hold == Hold::released || older.peer() == Peer::none) return;
  EndpointImpl* newer = older.remote->current;
  if (newer == nullptr || newer == &older) return;
  pass_on(older.gap_before, newer->gap_before);
  pass_on(older.gap_after, newer->gap_before);
  pass_on(older.unconfirmed_sends, newer->unconfirmed_sends);
  if (!older.initiator || older.initiator->first_error.status == Status::ok) return;
  const bool has_memory = try_allocating([&] {
    use_initiator(*newer).first_error.note(older.initiator->first_error);
    // While the program has its handle, a flush of the old endpoint must not say `ok` either.
    if (older.hold != Hold::held) older.initiator->first_error = {};
  });
  if (has_memory) return;
  newer->is_out_of_memory = newer->blocked = true;
  newer->worker.schedule(*newer);
}

}  // namespace keel::detail
