// The order in which an endpoint's queues are served. While the lane takes everything, each is
// served in every turn. Once it is full, the room that comes free goes to one queue after the
// other, so that a steady flow of one kind cannot hold up another.
#include "core/endpoint/channel.hpp"

#include "base/error.hpp"
#include "core/api/worker_impl.hpp"
#include "core/endpoint/lifecycle.hpp"
#include "core/endpoint/rma_initiator.hpp"
#include "core/endpoint/rma_target.hpp"
#include "core/endpoint/rndv_receive.hpp"
#include "core/endpoint/sending.hpp"

namespace keel::detail {
namespace {

constexpr int packets_per_turn = 1024;

constexpr int queue_count = static_cast<int>(OutputQueue::streams) + 1;

OutputQueue queue_after(OutputQueue queue) {
  return static_cast<OutputQueue>((static_cast<int>(queue) + 1) % queue_count);
}

void flush_controls(EndpointImpl& endpoint) {
  for (int sent = 0; sent < packets_per_turn && !endpoint.controls.empty(); ++sent) {
    if (endpoint.blocked || !try_send(endpoint, bytes_of(endpoint.controls.front()))) return;
    endpoint.controls.pop();
  }
}

void flush_sends(EndpointImpl& endpoint) {
  for (int sent = 0; sent < packets_per_turn && !endpoint.sends.empty(); ++sent) {
    if (endpoint.blocked || !try_send_queued(endpoint.sends.front())) return;
    endpoint.silent_ticks = 0;  // the peer has made room
  }
}

void on_pushed(RequestImpl& operation) {
  if (operation.kind == RequestImpl::Kind::rendezvous_send) return on_send_pushed(operation);
  if (operation.kind == RequestImpl::Kind::serving) return on_served(*operation.endpoint);
  fire_rma(operation, RmaRequest::Event::performed);
}

// The streams of a put and of a peer's get, each null unless it is queued.
std::array<RequestImpl*, 2> access_streams(EndpointImpl& endpoint) {
  RmaTarget* target = endpoint.target.get();
  return {endpoint.initiator ? endpoint.initiator->streaming : nullptr,
          target != nullptr && is_listed<Queued>(target->serving) ? &target->serving : nullptr};
}

// Between chunks. Rendezvous payloads go one after the other, and alternate with those of accesses.
void choose_next_stream(EndpointImpl& endpoint, bool was_rendezvous, RequestImpl* unfinished) {
  List<RequestImpl, Queued>& streams = endpoint.streams;
  if (!was_rendezvous) {
    if (unfinished != nullptr)
      streams.splice(streams.end(), streams, streams.iterator_to(*unfinished));
    return;
  }
  for (RequestImpl* access : access_streams(endpoint)) {
    if (access != nullptr) streams.splice(streams.begin(), streams, streams.iterator_to(*access));
  }
}

// Offers the lane up to `most_bytes` of the first stream, and returns how many it has taken.
std::size_t push_once(EndpointImpl& endpoint, std::size_t most_bytes) {
  RequestImpl& source = endpoint.streams.front();
  Cursor::Batch<const std::byte> batch;
  const Pieces pieces = source.data.gather(batch, most_bytes);
  std::size_t offered = 0;
  for (const ConstBytes piece : pieces) offered += piece.size();
  const std::size_t taken = endpoint.lane->try_stream(StreamId{source.remote_id}, pieces);
  endpoint.stream_owed_bytes = static_cast<std::uint32_t>(
      std::max<std::size_t>(endpoint.stream_owed_bytes, offered) - taken);
  if (taken == 0) {
    endpoint.blocked = true;
    return 0;
  }
  ++endpoint.accepted_sends;
  endpoint.silent_ticks = 0;  // the peer has made room
  source.data.advance(taken);
  const bool is_rendezvous = source.kind == RequestImpl::Kind::rendezvous_send;
  if (source.data.remaining() > 0) {
    if (endpoint.stream_owed_bytes == 0) choose_next_stream(endpoint, is_rendezvous, &source);
    return taken;
  }
  endpoint.streams.pop_front();
  endpoint.stream_owed_bytes = 0;
  endpoint.worker.schedule(endpoint);  // for what has waited for this stream's end
  on_pushed(source);
  choose_next_stream(endpoint, is_rendezvous, nullptr);
  return taken;
}

void push_streams(EndpointImpl& endpoint) {
  const std::size_t step_bytes =
      endpoint.shared_turns_left > 0 ? stream_bytes_per_shared_turn : stream_bytes_per_turn;
  std::size_t pushed_bytes = 0;
  while (pushed_bytes < step_bytes && !endpoint.streams.empty() && !endpoint.blocked) {
    const std::size_t owed_bytes = endpoint.stream_owed_bytes;
    pushed_bytes += push_once(endpoint, owed_bytes > 0 ? owed_bytes : step_bytes);
  }
  if (pushed_bytes > 0 && endpoint.shared_turns_left > 0) --endpoint.shared_turns_left;
}

// Each of these takes the lane only while it is not blocked. Accesses may have other paths.
void serve(EndpointImpl& endpoint, OutputQueue queue) {
  switch (queue) {
    case OutputQueue::controls:
      return flush_controls(endpoint);
    case OutputQueue::answers:
      if (endpoint.target) send_answers(endpoint);
      return;
    case OutputQueue::sends:
      return flush_sends(endpoint);
    case OutputQueue::accesses:
      if (endpoint.initiator) issue_queued(*endpoint.initiator);
      return;
    case OutputQueue::streams:
      return push_streams(endpoint);
  }
}

// Round-robin. If a queue has sent nothing before the lane was full, it goes first in the next
// turn. Otherwise the queue after it does.
void serve_queues(EndpointImpl& endpoint) {
  bool was_frame_refused = false;
  OutputQueue queue = std::exchange(endpoint.next_output, OutputQueue::controls);
  for (int count = 0; count < queue_count; ++count, queue = queue_after(queue)) {
    const bool was_blocked = endpoint.blocked;
    const std::uint32_t sends_before = endpoint.accepted_sends;
    serve(endpoint, queue);
    if (was_blocked || !endpoint.blocked) continue;
    endpoint.next_output = endpoint.accepted_sends == sends_before ? queue : queue_after(queue);
    was_frame_refused = queue != OutputQueue::streams;
  }
  // The lane may be holding that frame back until it has the rest of a stream's chunk.
  if (was_frame_refused && !endpoint.streams.empty() && endpoint.stream_owed_bytes > 0 &&
      push_once(endpoint, endpoint.stream_owed_bytes) > 0) {
    endpoint.worker.schedule(endpoint);
  }
}

void take_turn(EndpointImpl& endpoint) {
  if (endpoint.self_lane != nullptr) endpoint.self_lane->deliver();
  if (!endpoint.reads.empty()) read_some(endpoint.reads.front());
  if (!endpoint.lane || endpoint.is_out_of_memory) return;

  endpoint.blocked = false;
  if (!endpoint.accept_packet.empty() && try_send(endpoint, endpoint.accept_packet)) {
    endpoint.accept_packet = Bytes();
  }
  serve_queues(endpoint);
  if (!endpoint.blocked && endpoint.controls.empty()) advance_close(endpoint);

  const bool has_output = !endpoint.controls.empty() || !endpoint.streams.empty() ||
                          (!endpoint.sends.empty() && !awaits_active_credit(endpoint));
  if ((has_output && !endpoint.blocked) || !endpoint.reads.empty()) {
    endpoint.worker.schedule(endpoint);
  }
}

}  // namespace

// The callers still use the endpoint, so a failed allocation only marks it. `run_output` fails it.
[[gnu::noinline]] void send_control(EndpointImpl& endpoint, const Control& packet) noexcept {
  if (endpoint.has_ended()) return;
  if (!endpoint.blocked && endpoint.controls.empty() && try_send(endpoint, bytes_of(packet)))
    return;
  if (try_allocating([&] { endpoint.controls.push(packet); })) return;
  endpoint.is_out_of_memory = endpoint.blocked = true;
  endpoint.worker.schedule(endpoint);
}

void run_output(EndpointImpl& endpoint) {
  if (!try_allocating([&] { take_turn(endpoint); }) || endpoint.is_out_of_memory) {
    fail_out_of_memory(endpoint);
  }
}

}  // namespace keel::detail
