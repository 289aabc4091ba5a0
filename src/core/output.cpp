// The order in which an endpoint's queues are served.
#include "core/output.hpp"

#include "core/engine.hpp"
#include "core/lifecycle.hpp"
#include "core/moving.hpp"
#include "core/rma_initiator.hpp"
#include "core/rma_target.hpp"
#include "core/sending.hpp"
#include "transports/self/lane.hpp"

namespace keel::detail {
namespace {

constexpr int packets_per_turn = 1024;

// True if none is left.
bool flush_controls(Connection& connection) {
  if (!connection.accept_packet.empty()) {
    if (!try_send(connection, connection.accept_packet)) return false;
    connection.accept_packet = Bytes();
  }
  for (int sent = 0; sent < packets_per_turn && !connection.controls.empty(); ++sent) {
    if (!try_send(connection, bytes_of(connection.controls.front()))) return false;
    connection.controls.pop();
  }
  return connection.controls.empty();
}

void flush_sends(Connection& connection) {
  for (int sent = 0; sent < packets_per_turn && !connection.sends.empty(); ++sent) {
    if (!try_send_queued(connection.sends.front())) return;
    connection.silent_ticks = 0;  // the peer has made room
  }
}

void on_pushed(Operation& operation) {
  if (operation.kind == Operation::Kind::rendezvous_send) return on_send_pushed(operation);
  if (operation.kind == Operation::Kind::serving) return on_served(*operation.connection);
  fire_rma(operation, RmaRequest::Event::performed);
}

// A lane takes frames only between chunks, so one that was refused gets its chance after each call.
void push_some(Connection& connection) {
  const std::size_t step_bytes =
      connection.shared_turns_left > 0 ? stream_bytes_per_shared_turn : stream_bytes_per_turn;
  const std::size_t most_bytes = connection.blocked ? 1 : step_bytes;
  std::size_t pushed_bytes = 0;
  while (pushed_bytes < most_bytes && !connection.streams.empty()) {
    Operation& source = connection.streams.front();
    Segments::Batch<const std::byte> batch;
    const std::size_t taken = connection.lane->try_stream(StreamId{source.remote_id},
                                                          source.data.gather(batch, step_bytes));
    connection.blocked = taken == 0;
    if (taken == 0) return;
    connection.silent_ticks = 0;  // the peer has made room
    if (pushed_bytes == 0 && connection.shared_turns_left > 0) --connection.shared_turns_left;
    pushed_bytes += taken;
    source.data.advance(taken);
    if (source.data.remaining() > 0) continue;
    connection.streams.pop_front();
    // What was refused behind this stream gets its turn.
    connection.engine.schedule(connection);
    on_pushed(source);
  }
}

}  // namespace

[[gnu::noinline]] void send_control(Connection& connection, const Control& packet) {
  if (connection.has_ended()) return;
  if (connection.blocked || !connection.controls.empty() ||
      !try_send(connection, bytes_of(packet))) {
    connection.controls.push(packet);
  }
}

void run_output(Connection& connection) {
  if (connection.self_lane != nullptr) connection.self_lane->deliver();
  if (!connection.lane) return;

  if (!connection.reads.empty()) read_some(connection.reads.front());
  connection.blocked = false;
  const bool controls_are_out = flush_controls(connection);
  if (controls_are_out && connection.target) send_answers(connection);
  if (controls_are_out && !connection.blocked) flush_sends(connection);
  if (connection.initiator) issue_queued(*connection.initiator);
  // Even behind a refused frame: the lane may be waiting for the rest of a stream's chunk.
  if (!connection.streams.empty() && connection.accept_packet.empty()) push_some(connection);
  if (controls_are_out && !connection.blocked) advance_close(connection);

  const bool has_output =
      !connection.controls.empty() || !connection.sends.empty() || !connection.streams.empty();
  if ((has_output && !connection.blocked) || !connection.reads.empty()) {
    connection.engine.schedule(connection);
  }
}

}  // namespace keel::detail
