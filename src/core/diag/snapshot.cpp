// Reads each request's and each message's state, and says what it waits for.
#include "core/diag/snapshot.hpp"

#include <algorithm>
#include <array>

#include "base/units.hpp"
#include "core/api/access.hpp"
#include "core/api/call.hpp"
#include "core/diag/log.hpp"
#include "core/endpoint/lifecycle.hpp"
#include "core/endpoint/rma_initiator.hpp"

namespace keel::detail {
namespace {

struct Phase {
  std::string_view state;
  std::string_view waits_for;
};

Phase phase_of(RendezvousSend::State state) {
  using enum RendezvousSend::State;
  if (state == offered) return {"offered", "the peer to receive it"};
  if (state == cancelling) return {"cancelling", "the peer to answer the cancel"};
  if (state == pushing) return {"pushing", "the peer to take the payload"};
  if (state == pushed) return {"pushed", "the peer to confirm the payload"};
  return {"queued", "the peer to take what was sent before"};
}

Phase phase_of(Receive::State state) {
  if (state == Receive::State::reading) return {"reading", "this worker to read the payload"};
  if (state == Receive::State::receiving) return {"receiving", "the peer to send the payload"};
  return {"posted", "a matching message"};
}

Phase phase_of(RmaRequest::State state) {
  if (state == RmaRequest::State::streaming) return {"streaming", "the peer to take the payload"};
  if (state == RmaRequest::State::awaiting) return {"awaiting", "the peer to answer"};
  return {"queued", "the peer to take or answer what was sent before"};
}

Phase phase_of(Link::State state) {
  using enum Link::State;
  if (state == draining) return {"draining", "the peer to take what was sent before"};
  if (state == close_sent) return {"close_sent", "the peer to answer the close"};
  if (state == answering) return {"answering", "the peer to take what was sent before"};
  if (state == settling) return {"settling", "transfers to end, or the peer to receive or close"};
  if (state == acknowledged) return {"acknowledged", "the peer to confirm the close"};
  if (state == confirmed) return {"confirmed", "the peer to take what was sent before"};
  return {state == connecting ? "connecting" : "connecting_to_close",
          "the peer to answer the handshake"};
}

Phase describe_send(const RequestImpl& send, PendingRequest& entry) {
  const bool is_tagged =
      send.head.type == PacketType::eager_tag || send.head.type == PacketType::rts_tag;
  entry.kind = is_tagged ? "send" : "send_active";
  entry.tag = send.head.tag;
  entry.remaining_bytes = send.data.remaining();
  return phase_of(send.send_state);  // an eager send has left it at `queued`
}

Phase describe_receive(const RequestImpl& receive, PendingRequest& entry) {
  const bool is_posted = receive.receive_state == Receive::State::posted;
  entry.kind = "receive";
  entry.tag = is_posted ? receive.key.tag : receive.result.message.tag;
  if (is_posted) entry.mask = receive.key.mask;
  entry.remaining_bytes = receive.data.remaining();
  return phase_of(receive.receive_state);
}

// A caller's flush shows through its probes, which know the endpoints that it waits for.
std::optional<Phase> describe_access(RequestImpl& access, PendingRequest& entry) {
  const WorkRequest& order = order_of(access);
  if (order.command.type == PacketType::flush) {
    const RequestImpl* flush = access.worker.requests.find(order.flush_id);
    if (flush == nullptr || flush->kind != RequestImpl::Kind::flush) return std::nullopt;
    entry.request = flush->handle();
    entry.kind = "flush";
  } else {
    entry.kind = order.command.type == PacketType::put ? "put" : "get";
    if (order.command.type == PacketType::atomic) entry.kind = "atomic";
    entry.remaining_bytes = access.data.remaining();
  }
  return phase_of(access.rma_state);
}

// Nothing if it is no request of the caller's that is pending.
std::optional<Phase> describe_kind(RequestImpl& operation, PendingRequest& entry) {
  switch (operation.kind) {
    case RequestImpl::Kind::eager_send:
    case RequestImpl::Kind::rendezvous_send:
      return describe_send(operation, entry);
    case RequestImpl::Kind::receive:
      return describe_receive(operation, entry);
    case RequestImpl::Kind::rma:
      return describe_access(operation, entry);
    case RequestImpl::Kind::connect:
    case RequestImpl::Kind::close:
      if (operation.endpoint == nullptr) break;  // it is being posted
      entry.kind = operation.kind == RequestImpl::Kind::connect ? "connect" : "close";
      return phase_of(operation.endpoint->state);
    case RequestImpl::Kind::flush:
    case RequestImpl::Kind::serving:
    case RequestImpl::Kind::finishing:
    case RequestImpl::Kind::finished:
      break;
  }
  return std::nullopt;
}

void add_request(Snapshot& snapshot, RequestImpl& operation, TimePoint now) {
  if (operation.kind == RequestImpl::Kind::finished && !operation.handler) {
    ++snapshot.uncollected_requests;
  }
  PendingRequest entry{.request = operation.handle(), .age = now - operation.posted_at};
  const std::optional<Phase> phase = describe_kind(operation, entry);
  if (!phase) return;
  entry.state = phase->state;
  entry.waits_for = phase->waits_for;
  if (const EndpointImpl* endpoint = operation.endpoint) {
    entry.endpoint = endpoint->id;
    entry.peer = endpoint->peer();
    entry.remote = endpoint->remote_name;
    if (Link::is_connecting(endpoint->state)) entry.waits_for = phase_of(endpoint->state).waits_for;
  }
  snapshot.requests.push_back(std::move(entry));
}

Snapshot take_snapshot(WorkerImpl& worker) {
  const TimePoint now = worker.platform.now();
  Snapshot snapshot{.name = worker_name(worker.identity.incarnation)};
  worker.requests.for_each([&](RequestImpl& operation) { add_request(snapshot, operation, now); });
  worker.messages.for_each([&](const Message& message) {
    const EndpointImpl& from = message.endpoint;
    snapshot.messages.push_back({from.envelope(message.rts.head, message.rts.length),
                                 from.remote_name, message.is_claimed(),
                                 message.waiting.is_linked(), now - message.arrived_at});
  });
  worker.endpoints.for_each([&](const EndpointImpl& endpoint) {
    if (!endpoint.has_ended() || endpoint.hold != Hold::released) {
      snapshot.endpoints.push_back(describe(endpoint));
    }
  });
  const auto is_older = [](const auto& one, const auto& other) { return one.age > other.age; };
  std::stable_sort(snapshot.requests.begin(), snapshot.requests.end(), is_older);
  std::stable_sort(snapshot.messages.begin(), snapshot.messages.end(), is_older);
  return snapshot;
}

// A request is reported once: at the second check that finds it pending. Its stamp may be early,
// but never earlier than a check that came before it, so a long computation is not taken for a
// hang.
void check_for_hang(void* owner) {
  constexpr std::size_t most_lines = 50;
  WorkerImpl& worker = *static_cast<WorkerImpl*>(owner);
  const std::array<TimePoint, 2> checks = worker.hang_checks;
  worker.hang_checks = {checks[1], worker.requests.recent_time()};
  bool is_overdue = false;
  worker.requests.for_each([&](RequestImpl& operation) {
    PendingRequest entry;
    is_overdue |= operation.posted_at >= checks[0] && operation.posted_at < checks[1] &&
                  describe_kind(operation, entry);
  });
  start_hang_report(worker);
  if (!is_overdue) return;
  (void)try_allocating([&] {
    std::string text = to_string(take_snapshot(worker), most_lines);
    text.pop_back();
    log(worker.config.log_level, LogLevel::warning,
        fmt::format("a request has been pending for over {} (the setting hang_report)\n{}",
                    format_duration(worker.config.hang_report), text));
  });
}

}  // namespace

void start_hang_report(WorkerImpl& worker) {
  constexpr Duration shortest_period = std::chrono::milliseconds(1);  // or it would never sleep
  const Duration period = worker.config.hang_report;
  if (period == Duration::zero()) return;
  worker.hang_report.start(worker.platform.timers(),
                           after(worker.platform.now(), std::max(period, shortest_period)), &worker,
                           check_for_hang);
}

}  // namespace keel::detail

keel::Result<keel::Snapshot> keel::snapshot(Worker& worker) {
  return detail::inspect<Result<Snapshot>>(detail::Access::worker(worker), detail::take_snapshot);
}

keel::Status keel::warn(Worker& worker, std::string_view message) {
  return detail::inspect<Status>(detail::Access::worker(worker),
                                 [&](const detail::WorkerImpl& impl) {
                                   log_event(impl, LogLevel::warning, "{}", message);
                                   return Status::ok;
                                 });
}
