// A queue holds all later transmissions behind the first that must wait, so none overtakes another.
#include "ofi/transmitter.hpp"

#include <algorithm>
#include <set>

#include "ofi/endpoint.hpp"
#include "ofi/pieces.hpp"
#include "ofi/requests.hpp"

namespace keel::ofi {
namespace {

// The `FI_ORDER_*` bits that make a transmission wait for earlier large reads, and large writes.
struct OrderBits {
  std::uint64_t reads;
  std::uint64_t writes;
};

OrderBits orders_for(const Outgoing& outgoing) {
  if (outgoing.request == nullptr) return {0, FI_ORDER_SAW};
  switch (outgoing.request->kind) {
    case RmaRequest::Kind::read:
      return {FI_ORDER_RAR | FI_ORDER_RMA_RAR, FI_ORDER_RAW | FI_ORDER_RMA_RAW};
    case RmaRequest::Kind::write:
      return {FI_ORDER_WAR | FI_ORDER_RMA_WAR, FI_ORDER_WAW | FI_ORDER_RMA_WAW};
    case RmaRequest::Kind::atomic:
      return {FI_ORDER_WAR, FI_ORDER_WAW};
    default:
      return {FI_ORDER_RAR | FI_ORDER_WAR, FI_ORDER_RAW | FI_ORDER_WAW};
  }
}

std::uint64_t end_of(const Extent& extent) { return extent.address + extent.size_bytes; }

bool is_apart(const std::optional<Extent>& written, std::span<const Extent> extents) {
  return written && extents.size() == 1 && extents[0].key == written->key &&
         (extents[0].address >= end_of(*written) || end_of(extents[0]) <= written->address);
}

std::optional<Extent> covering(const std::optional<Extent>& written, const Extent& next) {
  if (!written || written->key != next.key) return std::nullopt;
  const std::uint64_t start = std::min(written->address, next.address);
  return Extent{next.key, start, std::max(end_of(*written), end_of(next)) - start};
}

}  // namespace

Transmitter::Deferred::Deferred(Operation& own_operation, const Outgoing& original)
    : operation(&own_operation),
      data(original.data.pieces().begin(), original.data.pieces().end()),
      request(original.request != nullptr ? *original.request : RmaRequest()),
      extents(original.extents.begin(), original.extents.end()),
      header(original.header.begin(), original.header.end()),
      outgoing{.tag = original.tag,
               .data = data.size() == 1 ? ConstBuffers(data[0]) : ConstBuffers(data),
               .options = original.options,
               .request = original.request != nullptr ? &request : nullptr,
               .extents = extents,
               .header = header} {}

void Transmitter::post(Operation& operation, const Destination& destination,
                       const Outgoing& outgoing) {
  const Connection connection = destination.connection;
  operation.target = connection;
  operation.references = 1;
  if (destination.kind == Destination::Kind::failed) return release(operation, destination.failure);
  const bool has_memory = try_allocating([&] {
    Queue& queue = queue_of(connection);
    const bool is_next = destination.kind == Destination::Kind::ready && queue.deferred.empty();
    if (is_next && try_start(queue, operation, outgoing)) return;
    queue.deferred.emplace_back(operation, outgoing);
    ++operation.references;
    ++constraints_;
    add_unsent(operation);
  });
  release(operation, has_memory ? Status::ok : Status::limit_reached);
}

// An eager write takes effect on arrival, whereas the reply to a read may be queued at the target.
TransmitState Transmitter::state_once_started(Queue& queue, const Outgoing& outgoing) {
  const std::size_t size_bytes = total_bytes(outgoing.extents);
  if (size_bytes <= small_bytes) return TransmitState::started;
  if (outgoing.request->kind == RmaRequest::Kind::read) return TransmitState::large_read;
  if (size_of(outgoing.data) == 0) return TransmitState::started;  // its bytes are in the header
  if (queue.eager_limit_bytes == 0) {
    const Result<EndpointInfo> info = endpoint_.worker.info(queue.connection);
    queue.eager_limit_bytes = info ? info->eager_limit_bytes : 0;
  }
  return size_bytes <= queue.eager_limit_bytes ? TransmitState::started
                                               : TransmitState::large_write;
}

// Large reads run concurrently. So do large writes to different bytes, since the target reports
// those in order; but a write is only known to be large once the connection has an eager limit.
bool Transmitter::must_wait(const Queue& queue, const Outgoing& outgoing,
                            TransmitState state) const {
  const OrderBits bits = orders_for(outgoing);
  if (queue.large_reads > 0 && (orders_ & bits.reads) != 0 && state != TransmitState::large_read)
    return true;
  return queue.large_writes > 0 && (orders_ & bits.writes) != 0 &&
         !(state == TransmitState::large_write && queue.eager_limit_bytes > 0 &&
           is_apart(queue.written, outgoing.extents));
}

// Returns false if `operation` must wait. The caller has a reference to it.
bool Transmitter::try_start(Queue& queue, Operation& operation, const Outgoing& outgoing) {
  const TransmitState state = state_once_started(queue, outgoing);
  if ((operation.flags & FI_FENCE) != 0 ? queue.started > 0 : must_wait(queue, outgoing, state))
    return false;
  Worker& worker = endpoint_.worker;
  const Connection connection = queue.connection;
  if (outgoing.request == nullptr) {
    const Request sent = worker.send(connection, outgoing.tag, outgoing.data, outgoing.options);
    adopt(operation, connection, sent, &queue);
    return true;
  }
  count_start(queue, operation, state, outgoing.extents);
  endpoint_.initiator.await(operation, connection, outgoing.request->id);
  const Request sent = worker.send_active(connection, request_handler, outgoing.header,
                                          outgoing.data, outgoing.options);
  if (sent.pending()) retain_until(operation, sent);
  if (is_refused(sent)) endpoint_.initiator.settle(connection, outgoing.request->id, sent.status());
  return true;
}

void Transmitter::adopt(Operation& send, Connection connection, Request request,
                        Queue* known_queue) {
  send.target = connection;
  ++send.references;
  if (request.pending()) {
    send.request = request;
    retain_until(send, request);
  }
  if (is_refused(request)) return release(send, request.status());
  const bool has_memory = try_allocating([&] {
    count_start(known_queue ? *known_queue : queue_of(connection), send, TransmitState::started,
                {});
    if ((send.flags & confirmed_levels) != 0) endpoint_.initiator.confirm(send, connection);
  });
  release(send, has_memory ? Status::ok : Status::limit_reached);
}

void Transmitter::count_start(Queue& queue, Operation& operation, TransmitState state,
                              std::span<const Extent> extents) {
  operation.state = state;
  ++queue.started;
  if (state != TransmitState::started) ++constraints_;
  if (state == TransmitState::large_read) ++queue.large_reads;
  if (state != TransmitState::large_write) return;
  queue.written = queue.large_writes++ == 0 ? extents[0] : covering(queue.written, extents[0]);
  if (extents.size() > 1) queue.written.reset();
}

void Transmitter::count_end(const Operation& operation) {
  if (operation.state == TransmitState::deferred) return;
  if (operation.state != TransmitState::started) --constraints_;
  const auto found = queues_.find(operation.target.endpoint());
  if (found == queues_.end()) return;
  Queue& queue = found->second;
  --queue.started;
  if (operation.state == TransmitState::large_read) --queue.large_reads;
  if (operation.state == TransmitState::large_write) --queue.large_writes;
  if (!queue.deferred.empty()) unblock(queue);
}

Transmitter::Queue& Transmitter::queue_of(Connection connection) {
  Queue& queue = queues_[connection];
  queue.connection = connection;
  return queue;
}

void Transmitter::unblock(Queue& queue) noexcept {
  if (!queue.is_linked()) unblocked_.push_back(queue);
}

std::size_t Transmitter::resume_unblocked() {
  std::size_t count = 0;
  for (; !unblocked_.empty(); ++count) {
    Queue& queue = unblocked_.front();
    unblocked_.pop_front();
    while (!queue.deferred.empty()) {
      Operation& operation = *queue.deferred.front().operation;
      bool has_started = false;
      const bool has_memory = try_allocating(
          [&] { has_started = try_start(queue, operation, queue.deferred.front().outgoing); });
      if (has_memory && !has_started) break;
      queue.deferred.pop_front();
      end_wait(operation, has_memory ? Status::ok : Status::limit_reached);
    }
  }
  return count;
}

void Transmitter::end_wait(Operation& operation, Status status) {
  --constraints_;
  remove_unsent(operation);
  release(operation, status);
}

void Transmitter::redirect(Connection resolver, Connection connection) {
  const auto found = queues_.find(resolver);
  if (found == queues_.end()) return;
  std::list<Deferred>& waiting = found->second.deferred;
  Queue& next = queue_of(connection);
  for (const Deferred& deferred : waiting) deferred.operation->target = connection;
  next.deferred.splice(next.deferred.end(), waiting);
  queues_.erase(resolver);
  unblock(next);
}

void Transmitter::on_disconnect(const EndpointInfo& ended) {
  const auto queue = queues_.extract(ended.endpoint);
  if (queue.empty()) return;
  for (const Deferred& deferred : queue.mapped().deferred)
    end_wait(*deferred.operation, ended.error.status);
}

void Transmitter::cancel_all_but_injects() {
  std::set<Connection> with_deferred_injects;
  for (const auto& [connection, queue] : queues_) {
    const auto is_inject = [](const Deferred& each) {
      return (each.operation->flags & FI_INJECT) != 0;
    };
    if (std::ranges::any_of(queue.deferred, is_inject)) with_deferred_injects.insert(connection);
  }
  endpoint_.transmissions.for_each([&](Operation& operation) {
    const bool is_needed = (operation.flags & FI_INJECT) != 0 ||
                           with_deferred_injects.contains(operation.target.endpoint());
    if (!is_needed) cancel(operation);
  });
}

void Transmitter::drop_deferred() {
  while (!queues_.empty()) {
    on_disconnect({.endpoint = queues_.begin()->first, .error = {Status::aborted}});
  }
}

void Transmitter::cancel(Operation& operation) {
  if (operation.state != TransmitState::deferred) {
    endpoint_.worker.cancel(operation.request);
    return;
  }
  const auto found = queues_.find(operation.target.endpoint());
  if (found == queues_.end()) return;
  Queue& queue = found->second;
  const auto deferred = std::ranges::find(queue.deferred, &operation, &Deferred::operation);
  if (deferred == queue.deferred.end()) return;
  // Those that waited for a started transmission may start now, unlike those behind a resolver.
  if (queue.started > 0) unblock(queue);
  queue.deferred.erase(deferred);
  end_wait(operation, Status::cancelled);
}

void Transmitter::add_unsent(const Operation& operation) {
  if ((operation.flags & FI_INJECT) != 0 && unsent_injects_++ == 0) endpoint_.domain->add_unsent();
}

void Transmitter::remove_unsent(const Operation& operation) {
  if ((operation.flags & FI_INJECT) != 0 && --unsent_injects_ == 0) {
    endpoint_.domain->remove_unsent();
  }
}

void Transmitter::retain_until(Operation& operation, Request request) {
  ++operation.references;
  add_unsent(operation);
  when_complete(endpoint_.worker, request, [this, &operation](const Completion& completion) {
    remove_unsent(operation);
    // A send succeeds even if its receiver truncates or discards the message.
    const bool has_arrived =
        completion.status == Status::truncated || completion.status == Status::declined;
    release(operation, has_arrived ? Status::ok : completion.cause);
  });
}

void Transmitter::release(Operation& operation, Status status) {
  if (operation.status == Status::ok) operation.status = status;
  if (--operation.references > 0) return;
  const Binding& binding = *operation.binding;
  Entry entry{{.op_context = operation.context, .flags = operation.kind}};
  endpoint_.transmissions.release(operation);
  count_end(operation);
  if (operation.status == Status::ok) return binding.succeed(entry, operation.flags);
  // An inject has no context, so this is how Open MPI learns which rank has failed.
  entry.source = endpoint_.links.address_of(operation.target);
  binding.fail(entry, endpoint_.report_failure(operation.status, operation.target));
}

}  // namespace keel::ofi
