// Gathers the endpoints' errors into a flush's status.
#include "core/endpoint/rma_flush.hpp"

#include "base/error.hpp"
#include "base/fence.hpp"
#include "core/endpoint/rma_initiator.hpp"
#include "core/progress/cancel.hpp"

namespace keel::detail {
namespace {

// A flush gathers its outcome in `result`, which nobody sees until it has finished.
void add_error(RequestImpl& flush, const FirstError& error) {
  if (flush.result.status == Status::ok) flush.result = {error.status, error.cause};
}

using FlushRequests = List<RequestImpl, Owned>;

// The flush requests that a flush waits for, which it keeps in its header block. Null if it has had
// none.
FlushRequests* flush_requests_of(RequestImpl& flush) {
  const MutableBytes block = flush.header.bytes();
  return block.empty() ? nullptr : std::launder(reinterpret_cast<FlushRequests*>(block.data()));
}

bool make_request_list(RequestImpl& flush) {
  return flush_requests_of(flush) != nullptr || try_allocating([&] {
           new (flush.header.allocate(flush.worker.blocks, sizeof(FlushRequests)).data())
               FlushRequests;
         });
}

// Only a flush request whose packet has gone out stays, to take its answer. The answer window
// bounds those.
void abandon(RequestImpl& request) {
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

void finish_flush(RequestImpl& flush) {
  if (FlushRequests* pending = flush_requests_of(flush)) {
    while (!pending->empty()) abandon(pending->front());
    std::destroy_at(pending);
  }
  flush.worker.requests.finish(flush, flush.result.status, flush.result.cause);
}

void collect(RequestImpl& flush, RmaInitiator& initiator) {
  add_error(flush, std::exchange(initiator.first_error, {}));
  const EndpointImpl& endpoint = initiator.endpoint;
  if (endpoint.has_ended() && endpoint.error.status != Status::closed) {
    add_error(flush, {endpoint.error.status});
  }
  if (initiator.queue.empty() && initiator.is_settled()) unlist<RmaInitiator>(initiator);
}

void count_down(RequestImpl& flush) {
  if (--flush.flush_requests_left == 0) finish_flush(flush);
}

void flush_one(RequestImpl& flush, RmaInitiator& initiator) {
  EndpointImpl& endpoint = initiator.endpoint;
  // A peer that has gone is asked anyway, so that the flush ends with the endpoint's failure.
  if (initiator.peer_process != 0 && endpoint.state == Link::State::open &&
      !endpoint.lane->is_peer_there()) {
    initiator.has_unconfirmed = true;
  }
  if (initiator.queue.empty() && initiator.is_settled()) return collect(flush, initiator);
  if (!make_request_list(flush)) return add_error(flush, {Status::limit_reached});
  RequestImpl* request = create_rma_operation(initiator, {.command = {.type = PacketType::flush},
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

Request post_flush(WorkerImpl& worker, EndpointImpl* endpoint, const Deadline& deadline) {
  full_fence();  // direct stores are visible from here on
  RmaInitiator* only = endpoint == nullptr ? nullptr : &use_initiator(*endpoint);
  RequestImpl* flush = worker.requests.create(RequestImpl::Kind::flush);
  if (flush == nullptr) return Request(Status::limit_reached);
  flush->result = {Status::ok};
  flush->flush_requests_left = 1;
  if (only != nullptr) {
    flush_one(*flush, *only);
  } else {
    add_error(*flush, std::exchange(worker.unflushed_error, {}));
    for (auto next = worker.unflushed.begin(); next != worker.unflushed.end();)
      flush_one(*flush, *next++);
  }
  count_down(*flush);
  // A request that ends in its call has no room for a cause.
  if (flush->kind == RequestImpl::Kind::finished && flush->result.cause == flush->result.status) {
    return Request(worker.requests.test(flush->handle()).status);
  }
  start_deadline(*flush, deadline);
  return flush->handle();
}

void post_fence(WorkerImpl& worker, EndpointImpl* endpoint) {
  full_fence();  // orders the direct accesses
  if (endpoint == nullptr) {
    for (RmaInitiator& initiator : worker.unflushed) fence_one(initiator);
  } else if (endpoint->initiator) {
    fence_one(*endpoint->initiator);
  }
}

void finish_flush_request(RequestImpl& request) {
  Requests& requests = request.worker.requests;
  RmaInitiator& initiator = *request.endpoint->initiator;
  RequestImpl* flush = requests.find(order_of(request).flush_id);
  requests.finish(request, Status::ok);
  (void)requests.test(request.handle());
  if (flush == nullptr || flush->kind != RequestImpl::Kind::flush) return;
  collect(*flush, initiator);
  count_down(*flush);
}

void withdraw_flush(RequestImpl& flush) {
  add_error(flush, {flush.withdrawal});
  finish_flush(flush);
}

}  // namespace keel::detail
