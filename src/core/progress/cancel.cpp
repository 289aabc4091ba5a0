// Passes a cancel or a deadline to the machine that the request is in.
#include "core/progress/cancel.hpp"

#include "core/api/worker_impl.hpp"
#include "core/endpoint/lifecycle.hpp"
#include "core/endpoint/rma_flush.hpp"
#include "core/endpoint/rma_initiator.hpp"
#include "core/endpoint/rndv_receive.hpp"
#include "core/endpoint/sending.hpp"

namespace keel::detail {
namespace {

void interrupt(RequestImpl& operation, Status reason, bool hard) {
  if (operation.withdrawal == Status::pending) operation.withdrawal = reason;
  switch (operation.kind) {
    case RequestImpl::Kind::eager_send:
    case RequestImpl::Kind::rendezvous_send:
      return interrupt_send(operation, hard);
    case RequestImpl::Kind::receive:
      return fire_receive(operation, hard ? Receive::Event::hard_deadline : Receive::Event::cancel);
    case RequestImpl::Kind::rma:
      return fire_rma(operation,
                      hard ? RmaRequest::Event::hard_deadline : RmaRequest::Event::cancel);
    case RequestImpl::Kind::flush:
      return withdraw_flush(operation);
    case RequestImpl::Kind::connect:
      return operation.worker.requests.finish(operation, reason);
    case RequestImpl::Kind::close:
      // A close cannot be taken back, so a cancel always loses.
      if (reason == Status::timed_out) give_up_at_deadline(*operation.endpoint);
      return;
    case RequestImpl::Kind::serving:
    case RequestImpl::Kind::finishing:
    case RequestImpl::Kind::finished:
      return;
  }
}

template <bool hard>
void on_deadline(void* operation) {
  interrupt(*static_cast<RequestImpl*>(operation), Status::timed_out, hard);
}

}  // namespace

void start_deadline_timer(RequestImpl& operation, const Deadline& deadline) {
  if (operation.kind >= RequestImpl::Kind::finishing) return;
  operation.deadline.start(operation.worker.platform.timers(), deadline.at, &operation,
                           deadline.hard ? on_deadline<true> : on_deadline<false>);
}

Status cancel(WorkerImpl& worker, Request request) {
  if (!request.pending())
    return request.status() == Status::invalid_argument ? request.status() : Status::ok;
  RequestImpl* operation = worker.requests.find(request.id());
  if (operation == nullptr) return Status::invalid_argument;
  interrupt(*operation, Status::cancelled, false);
  return Status::ok;
}

}  // namespace keel::detail
