// The order in which an endpoint's queues are served. While the lane takes everything, each is
// served in every turn. Once it is full, the room that comes free goes to one queue after the
// other, so that a steady flow of one kind cannot hold up another.
#include "core/output.hpp"

#include "base/error.hpp"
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

constexpr int queue_count = static_cast<int>(OutputQueue::streams) + 1;

OutputQueue queue_after(OutputQueue queue) {
  return static_cast<OutputQueue>((static_cast<int>(queue) + 1) % queue_count);
}

void flush_controls(Connection& connection) {
  for (int sent = 0; sent < packets_per_turn && !connection.controls.empty(); ++sent) {
    if (connection.blocked || !try_send(connection, bytes_of(connection.controls.front()))) return;
    connection.controls.pop();
  }
}

void flush_sends(Connection& connection) {
  for (int sent = 0; sent < packets_per_turn && !connection.sends.empty(); ++sent) {
    if (connection.blocked || !try_send_queued(connection.sends.front())) return;
    connection.silent_ticks = 0;  // the peer has made room
  }
}

void on_pushed(Operation& operation) {
  if (operation.kind == Operation::Kind::rendezvous_send) return on_send_pushed(operation);
  if (operation.kind == Operation::Kind::serving) return on_served(*operation.connection);
  fire_rma(operation, RmaRequest::Event::performed);
}

// The streams of a put and of a peer's get, each null unless it is queued.
std::array<Operation*, 2> access_streams(Connection& connection) {
  RmaTarget* target = connection.target.get();
  return {connection.initiator ? connection.initiator->streaming : nullptr,
          target != nullptr && is_listed<Queued>(target->serving) ? &target->serving : nullptr};
}

// Between chunks. Rendezvous payloads go one after the other, and alternate with those of accesses.
void choose_next_stream(Connection& connection, bool was_rendezvous, Operation* unfinished) {
  List<Operation, Queued>& streams = connection.streams;
  if (!was_rendezvous) {
    if (unfinished != nullptr)
      streams.splice(streams.end(), streams, streams.iterator_to(*unfinished));
    return;
  }
  for (Operation* access : access_streams(connection)) {
    if (access != nullptr) streams.splice(streams.begin(), streams, streams.iterator_to(*access));
  }
}

// Offers the lane up to `most_bytes` of the first stream, and returns how many it has taken.
std::size_t push_once(Connection& connection, std::size_t most_bytes) {
  Operation& source = connection.streams.front();
  Segments::Batch<const std::byte> batch;
  const Pieces pieces = source.data.gather(batch, most_bytes);
  std::size_t offered = 0;
  for (const ConstBytes piece : pieces) offered += piece.size();
  const std::size_t taken = connection.lane->try_stream(StreamId{source.remote_id}, pieces);
  connection.stream_owed_bytes = static_cast<std::uint32_t>(
      std::max<std::size_t>(connection.stream_owed_bytes, offered) - taken);
  if (taken == 0) {
    connection.blocked = true;
    return 0;
  }
  ++connection.accepted_sends;
  connection.silent_ticks = 0;  // the peer has made room
  source.data.advance(taken);
  const bool is_rendezvous = source.kind == Operation::Kind::rendezvous_send;
  if (source.data.remaining() > 0) {
    if (connection.stream_owed_bytes == 0) choose_next_stream(connection, is_rendezvous, &source);
    return taken;
  }
  connection.streams.pop_front();
  connection.stream_owed_bytes = 0;
  connection.engine.schedule(connection);  // for what has waited for this stream's end
  on_pushed(source);
  choose_next_stream(connection, is_rendezvous, nullptr);
  return taken;
}

void push_streams(Connection& connection) {
  const std::size_t step_bytes =
      connection.shared_turns_left > 0 ? stream_bytes_per_shared_turn : stream_bytes_per_turn;
  std::size_t pushed_bytes = 0;
  while (pushed_bytes < step_bytes && !connection.streams.empty() && !connection.blocked) {
    const std::size_t owed_bytes = connection.stream_owed_bytes;
    pushed_bytes += push_once(connection, owed_bytes > 0 ? owed_bytes : step_bytes);
  }
  if (pushed_bytes > 0 && connection.shared_turns_left > 0) --connection.shared_turns_left;
}

// Each of these takes the lane only while it is not blocked. Accesses may have other paths.
void serve(Connection& connection, OutputQueue queue) {
  switch (queue) {
    case OutputQueue::controls:
      return flush_controls(connection);
    case OutputQueue::answers:
      if (connection.target) send_answers(connection);
      return;
    case OutputQueue::sends:
      return flush_sends(connection);
    case OutputQueue::accesses:
      if (connection.initiator) issue_queued(*connection.initiator);
      return;
    case OutputQueue::streams:
      return push_streams(connection);
  }
}

// Round-robin. If a queue has sent nothing before the lane was full, it goes first in the next
// turn. Otherwise the queue after it does.
void serve_queues(Connection& connection) {
  bool was_frame_refused = false;
  OutputQueue queue = std::exchange(connection.next_output, OutputQueue::controls);
  for (int count = 0; count < queue_count; ++count, queue = queue_after(queue)) {
    const bool was_blocked = connection.blocked;
    const std::uint32_t sends_before = connection.accepted_sends;
    serve(connection, queue);
    if (was_blocked || !connection.blocked) continue;
    connection.next_output = connection.accepted_sends == sends_before ? queue : queue_after(queue);
    was_frame_refused = queue != OutputQueue::streams;
  }
  // The lane may be holding that frame back until it has the rest of a stream's chunk.
  if (was_frame_refused && !connection.streams.empty() && connection.stream_owed_bytes > 0 &&
      push_once(connection, connection.stream_owed_bytes) > 0) {
    connection.engine.schedule(connection);
  }
}

void take_turn(Connection& connection) {
  if (connection.self_lane != nullptr) connection.self_lane->deliver();
  if (!connection.reads.empty()) read_some(connection.reads.front());
  if (!connection.lane || connection.is_out_of_memory) return;

  connection.blocked = false;
  if (!connection.accept_packet.empty() && try_send(connection, connection.accept_packet)) {
    connection.accept_packet = Bytes();
  }
  serve_queues(connection);
  if (!connection.blocked && connection.controls.empty()) advance_close(connection);

  const bool has_output = !connection.controls.empty() || !connection.streams.empty() ||
                          (!connection.sends.empty() && !awaits_active_credit(connection));
  if ((has_output && !connection.blocked) || !connection.reads.empty()) {
    connection.engine.schedule(connection);
  }
}

}  // namespace

// The callers still use the endpoint, so a failed allocation only marks it. `run_output` fails it.
[[gnu::noinline]] void send_control(Connection& connection, const Control& packet) noexcept {
  if (connection.has_ended()) return;
  if (!connection.blocked && connection.controls.empty() && try_send(connection, bytes_of(packet)))
    return;
  if (try_allocating([&] { connection.controls.push(packet); })) return;
  connection.is_out_of_memory = connection.blocked = true;
  connection.engine.schedule(connection);
}

void run_output(Connection& connection) {
  if (!try_allocating([&] { take_turn(connection); }) || connection.is_out_of_memory) {
    fail_out_of_memory(connection);
  }
}

}  // namespace keel::detail
