// Gathers the endpoints' errors into a flush's status.
#include "core/rma_flush.hpp"

#include "base/error.hpp"
#include "base/fence.hpp"
#include "core/interrupt.hpp"
#include "core/rma_initiator.hpp"

namespace keel::detail {
namespace {

// A flush gathers its outcome in `result`, which nobody sees until it has finished.
void add_error(Operation& flush, const FirstError& error) {
  if (flush.result.status == Status::ok) flush.result = {error.status, error.cause};
}

using FlushRequests = List<Operation, Owned>;

// The flush requests that a flush waits for, which it keeps in its header block. Null if it has had
// none.
FlushRequests* flush_requests_of(Operation& flush) {
  const MutableBytes block = flush.header.bytes();
  return block.empty() ? nullptr : std::launder(reinterpret_cast<FlushRequests*>(block.data()));
}

bool make_request_list(Operation& flush) {
  return flush_requests_of(flush) != nullptr || try_allocating([&] {
           new (flush.header.allocate(flush.engine.blocks, sizeof(FlushRequests)).data())
               FlushRequests;
         });
}

// Only a flush request whose packet has gone out stays, to take its answer. The answer window
// bounds those.
void abandon(Operation& request) {
  unlist<Owned>(request);
  order_of(request).flush_id = 0;
  if (request.rma_state == RmaRequest::State::queued) {
    request.withdrawal = Status::cancelled;
    fire_rma(request, RmaRequest::Event::cancel);
  } else if (order_of(request).command.request_id == 0) {
    request.result.cause = Status::ok;
    fire_rma(request, RmaRequest::Event::answered);
  }
}

void finish_flush(Operation& flush) {
  if (FlushRequests* pending = flush_requests_of(flush)) {
    while (!pending->empty()) abandon(pending->front());
    std::destroy_at(pending);
  }
  flush.engine.requests.finish(flush, flush.result.status, flush.result.cause);
}

void collect(Operation& flush, RmaInitiator& initiator) {
  add_error(flush, std::exchange(initiator.first_error, {}));
  const Connection& connection = initiator.connection;
  if (connection.has_ended() && connection.error.status != Status::closed) {
    add_error(flush, {connection.error.status});
  }
  if (initiator.queue.empty() && initiator.is_settled()) unlist<RmaInitiator>(initiator);
}

void count_down(Operation& flush) {
  if (--flush.flush_requests_left == 0) finish_flush(flush);
}

void flush_one(Operation& flush, RmaInitiator& initiator) {
  Connection& connection = initiator.connection;
  // A peer that has gone is asked anyway, so that the flush ends with the endpoint's failure.
  if (initiator.peer_process != 0 && connection.state == Link::State::open &&
      !connection.lane->is_peer_there()) {
    initiator.has_unconfirmed = true;
  }
  if (initiator.queue.empty() && initiator.is_settled()) return collect(flush, initiator);
  if (!make_request_list(flush)) return add_error(flush, {Status::limit_reached});
  Operation* request = create_rma_operation(initiator, {.command = {.type = PacketType::flush},
                                                        .signal = {},
                                                        .key = {},
                                                        .signal_key = {},
                                                        .flush_id = flush.number()});
  if (request == nullptr) return add_error(flush, {Status::limit_reached});
  ++flush.flush_requests_left;
  flush_requests_of(flush)->push_back(*request);
  if (&initiator.queue.front() == request) issue_queued(initiator);
}

void fence_one(RmaInitiator& initiator) {
  if (!initiator.queue.empty() || !initiator.is_settled()) ++initiator.fences_posted;
}

}  // namespace

Request post_flush(Engine& engine, Connection* connection, const Deadline& deadline) {
  full_fence();  // direct stores are visible from here on
  RmaInitiator* only = connection == nullptr ? nullptr : &use_initiator(*connection);
  Operation* flush = engine.requests.create(Operation::Kind::flush);
  if (flush == nullptr) return Request(Status::limit_reached);
  flush->result = {Status::ok};
  flush->flush_requests_left = 1;
  if (only != nullptr) {
    flush_one(*flush, *only);
  } else {
    add_error(*flush, std::exchange(engine.unflushed_error, {}));
    for (auto next = engine.unflushed.begin(); next != engine.unflushed.end();)
      flush_one(*flush, *next++);
  }
  count_down(*flush);
  // A request that ends in its call has no room for a cause.
  if (flush->kind == Operation::Kind::finished && flush->result.cause == flush->result.status) {
    return Request(engine.requests.test(flush->handle()).status);
  }
  start_deadline(*flush, deadline);
  return flush->handle();
}

void post_fence(Engine& engine, Connection* connection) {
  full_fence();  // orders the direct accesses
  if (connection == nullptr) {
    for (RmaInitiator& initiator : engine.unflushed) fence_one(initiator);
  } else if (connection->initiator) {
    fence_one(*connection->initiator);
  }
}

void finish_flush_request(Operation& request) {
  Requests& requests = request.engine.requests;
  RmaInitiator& initiator = *request.connection->initiator;
  Operation* flush = requests.find(order_of(request).flush_id);
  requests.finish(request, Status::ok);
  (void)requests.test(request.handle());
  if (flush == nullptr || flush->kind != Operation::Kind::flush) return;
  collect(*flush, initiator);
  count_down(*flush);
}

void withdraw_flush(Operation& flush) {
  add_error(flush, {flush.withdrawal});
  finish_flush(flush);
}

}  // namespace keel::detail
