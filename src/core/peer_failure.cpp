// Moves the unreported losses of a failed endpoint to its successor.
#include "core/peer_failure.hpp"

#include "base/error.hpp"
#include "core/output.hpp"
#include "core/rma_initiator.hpp"

namespace keel::detail {
namespace {

void pass_on(Status& from, Status& to) noexcept {
  const Status status = std::exchange(from, Status::ok);
  if (to == Status::ok) to = status;
}

}  // namespace

void send_abort(Connection& connection) noexcept {
  const bool is_before_close =
      connection.state == Link::State::open || connection.state == Link::State::draining;
  if (connection.remote == nullptr || !is_before_close || !connection.sends.empty() ||
      !connection.accept_packet.empty()) {
    return;
  }
  const Control packet{.type = PacketType::abort};
  (void)try_send(connection, bytes_of(packet));
}

void pass_failure_on(Connection& older) noexcept {
  if (!older.has_ended() || older.hold == Hold::released || older.peer() == Peer::none) return;
  Connection* newer = older.remote->current;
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
  newer->engine.schedule(*newer);
}

}  // namespace keel::detail
