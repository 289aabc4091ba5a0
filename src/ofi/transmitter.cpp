// A queue holds all later transmissions behind the first that must wait, so none overtakes another.
#include "ofi/transmitter.hpp"

#include <algorithm>

#include "ofi/endpoint.hpp"
#include "ofi/pieces.hpp"
#include "ofi/requests.hpp"

namespace keel::ofi {
namespace {

// The orders, any of which puts a transmission behind earlier large reads, and behind large writes.
struct Behind {
  std::uint64_t reads;
  std::uint64_t writes;
};

Behind orders_for(const Outgoing& outgoing) {
  if (outgoing.question == nullptr) return {0, FI_ORDER_SAW};
  switch (outgoing.question->kind) {
    case Question::Kind::read:
      return {FI_ORDER_RAR | FI_ORDER_RMA_RAR, FI_ORDER_RAW | FI_ORDER_RMA_RAW};
    case Question::Kind::write:
      return {FI_ORDER_WAR | FI_ORDER_RMA_WAR, FI_ORDER_WAW | FI_ORDER_RMA_WAW};
    case Question::Kind::update:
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

bool is_accepted(Request request) { return request.pending() || request.status() == Status::ok; }

}  // namespace

Transmitter::Held::Held(Operation& own_operation, const Outgoing& original)
    : operation(&own_operation),
      tag(original.tag),
      data(original.data.pieces().begin(), original.data.pieces().end()),
      options(original.options),
      extents(original.extents.begin(), original.extents.end()),
      header(original.header.begin(), original.header.end()) {
  if (original.question != nullptr) question = *original.question;
}

Outgoing Transmitter::Held::outgoing() const {
  const ConstBuffers payload = data.size() == 1 ? ConstBuffers(data[0]) : ConstBuffers(data);
  return {tag, payload, options, question ? &*question : nullptr, extents, header};
}

void Transmitter::post(Operation& operation, const Destination& destination,
                       const Outgoing& outgoing) {
  const Connection connection = destination.connection;
  operation.target = connection;
  operation.holds = 1;
  if (destination.failure != Status::ok) return release(operation, destination.failure);
  const int error = without_exceptions<int>([&] {
    Queue& queue = queues_[connection];
    if (!destination.is_inquiry && queue.held.empty() &&
        !must_wait(queue, connection, operation, outgoing)) {
      return start(operation, connection, outgoing), 0;
    }
    queue.held.emplace_back(operation, outgoing);
    ++operation.holds;
    ++constraints_;
    add_unsent(operation);
    return 0;
  });
  release(operation, error == 0 ? Status::ok : Status::limit_reached);
}

// A write that is eager takes effect as it arrives. The answer to a read may wait at the target.
Bulk Transmitter::bulk_of(Queue& queue, Connection connection, const Outgoing& outgoing) {
  const std::size_t size_bytes = total_bytes(outgoing.extents);
  if (size_bytes <= small_bytes) return Bulk::none;
  if (outgoing.question->kind == Question::Kind::read) return Bulk::read;
  if (queue.eager_limit_bytes == 0) {
    const Result<EndpointInfo> info = endpoint_.worker.info(connection);
    queue.eager_limit_bytes = info ? info->eager_limit_bytes : 0;
  }
  return size_bytes <= queue.eager_limit_bytes ? Bulk::none : Bulk::write;
}

// Large reads run side by side. So do large writes to different bytes, since the target reports
// those in order.
bool Transmitter::must_wait(Queue& queue, Connection connection, const Operation& operation,
                            const Outgoing& outgoing) {
  if ((operation.flags & FI_FENCE) != 0) return queue.started > 0;
  if (queue.large_reads == 0 && queue.large_writes == 0) return false;
  const Behind behind = orders_for(outgoing);
  const Bulk bulk = bulk_of(queue, connection, outgoing);
  if (queue.large_reads > 0 && (orders_ & behind.reads) != 0 && bulk != Bulk::read) return true;
  return queue.large_writes > 0 && (orders_ & behind.writes) != 0 &&
         !(bulk == Bulk::write && is_apart(queue.written, outgoing.extents));
}

// The caller has a hold on `operation`.
void Transmitter::start(Operation& operation, Connection connection, const Outgoing& outgoing) {
  Worker& worker = endpoint_.worker;
  if (outgoing.question == nullptr) {
    return adopt(operation, connection,
                 worker.send(connection, outgoing.tag, outgoing.data, outgoing.options));
  }
  operation.target = connection;
  count_start(operation, queues_[connection], outgoing);
  endpoint_.initiator.await(operation, connection, outgoing.question->id);
  const Request request = worker.send_active(connection, question_handler, outgoing.header,
                                             outgoing.data, outgoing.options);
  if (request.pending()) hold_until(operation, request);
  if (!is_accepted(request)) endpoint_.initiator.settle(outgoing.question->id, request.status());
}

void Transmitter::adopt(Operation& send, Connection connection, Request request) {
  send.target = connection;
  ++send.holds;
  if (request.pending()) {
    send.request = request;
    hold_until(send, request);
  }
  if (!is_accepted(request)) return release(send, request.status());
  const int error = without_exceptions<int>([&] {
    count_start(send, queues_[connection], {});
    if ((send.flags & confirmed_levels) != 0) endpoint_.initiator.confirm(send, connection);
    return 0;
  });
  release(send, error == 0 ? Status::ok : Status::limit_reached);
}

void Transmitter::count_start(Operation& operation, Queue& queue, const Outgoing& outgoing) {
  operation.bulk = bulk_of(queue, operation.target.endpoint(), outgoing);
  ++queue.started;
  if (operation.bulk == Bulk::none) return;
  ++constraints_;
  if (operation.bulk == Bulk::read) {
    ++queue.large_reads;
    return;
  }
  const Extent& extent = outgoing.extents.front();
  queue.written = queue.large_writes++ == 0 ? extent : covering(queue.written, extent);
  if (outgoing.extents.size() > 1) queue.written.reset();
}

void Transmitter::count_end(const Operation& operation) {
  if (!operation.bulk) return;
  if (operation.bulk != Bulk::none) --constraints_;
  const auto found = queues_.find(operation.target.endpoint());
  if (found == queues_.end()) return;
  Queue& queue = found->second;
  --queue.started;
  if (operation.bulk == Bulk::read) --queue.large_reads;
  if (operation.bulk == Bulk::write) --queue.large_writes;
  if (!queue.held.empty()) unblocked_.push_back(found->first);
}

std::size_t Transmitter::resume_unblocked() {
  const std::vector<Connection> connections = std::exchange(unblocked_, {});
  for (const Connection connection : connections) {
    const auto found = queues_.find(connection);
    if (found == queues_.end()) continue;
    Queue& queue = found->second;
    while (!queue.held.empty()) {
      Operation& operation = *queue.held.front().operation;
      const Outgoing outgoing = queue.held.front().outgoing();
      if (must_wait(queue, connection, operation, outgoing)) break;
      const int error =
          without_exceptions<int>([&] { return start(operation, connection, outgoing), 0; });
      queue.held.pop_front();
      end_wait(operation, error == 0 ? Status::ok : Status::limit_reached);
    }
  }
  return connections.size();
}

void Transmitter::end_wait(Operation& operation, Status status) {
  --constraints_;
  remove_unsent(operation);
  release(operation, status);
}

void Transmitter::redirect(Connection inquiry, Connection connection) {
  const auto found = queues_.find(inquiry);
  if (found == queues_.end()) return;
  std::list<Held>& waiting = found->second.held;
  std::list<Held>& next = queues_[connection].held;
  for (const Held& held : waiting) held.operation->target = connection;
  next.splice(next.end(), waiting);
  queues_.erase(inquiry);
  unblocked_.push_back(connection);
}

void Transmitter::on_disconnect(const EndpointInfo& ended) {
  const auto queue = queues_.extract(ended.endpoint);
  if (queue.empty()) return;
  for (const Held& held : queue.mapped().held) end_wait(*held.operation, ended.error.status);
}

void Transmitter::drop_held() {
  while (!queues_.empty()) {
    on_disconnect({.endpoint = queues_.begin()->first, .error = {Status::aborted}});
  }
}

void Transmitter::cancel(Operation& operation) {
  if (operation.bulk) {
    endpoint_.worker.cancel(operation.request);
    return;
  }
  const auto found = queues_.find(operation.target.endpoint());
  if (found == queues_.end()) return;
  Queue& queue = found->second;
  const auto held = std::ranges::find(queue.held, &operation, &Held::operation);
  if (held == queue.held.end()) return;
  // What is held behind a started transmission may be free now; behind an inquiry it is not.
  if (queue.started > 0) unblocked_.push_back(found->first);
  queue.held.erase(held);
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

void Transmitter::hold_until(Operation& operation, Request request) {
  ++operation.holds;
  add_unsent(operation);
  when_complete(endpoint_.worker, request, [this, &operation](const Completion& completion) {
    remove_unsent(operation);
    // What the receiver has made of a message is not the sender's business.
    const bool has_arrived =
        completion.status == Status::truncated || completion.status == Status::declined;
    release(operation, has_arrived ? Status::ok : completion.cause);
  });
}

void Transmitter::release(Operation& operation, Status status) {
  if (operation.status == Status::ok) operation.status = status;
  if (--operation.holds > 0) return;
  const Outlet& outlet = *operation.outlet;
  const Entry entry{{.op_context = operation.context, .flags = operation.kind}};
  endpoint_.transmissions.release(operation);
  count_end(operation);
  if (operation.status == Status::ok) return outlet.succeed(entry, operation.flags);
  outlet.fail(entry, endpoint_.report_failure(operation.status, operation.target));
}

}  // namespace keel::ofi
