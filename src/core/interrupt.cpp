// Passes a cancel or a deadline to the machine that the request is in.
#include "core/interrupt.hpp"

#include "core/engine.hpp"
#include "core/lifecycle.hpp"
#include "core/moving.hpp"
#include "core/rma_flush.hpp"
#include "core/rma_initiator.hpp"
#include "core/sending.hpp"

namespace keel::detail {
namespace {

void interrupt(Operation& operation, Status reason, bool hard) {
  if (operation.withdrawal == Status::pending) operation.withdrawal = reason;
  switch (operation.kind) {
    case Operation::Kind::eager_send:
    case Operation::Kind::rendezvous_send:
      return interrupt_send(operation, hard);
    case Operation::Kind::receive:
      return fire_receive(operation, hard ? Receive::Event::hard_deadline : Receive::Event::cancel);
    case Operation::Kind::rma:
      return fire_rma(operation,
                      hard ? RmaRequest::Event::hard_deadline : RmaRequest::Event::cancel);
    case Operation::Kind::flush:
      return withdraw_flush(operation);
    case Operation::Kind::connect:
      return operation.engine.requests.finish(operation, reason);
    case Operation::Kind::close:
      // A close cannot be taken back, so a cancel always loses.
      if (reason == Status::timed_out) give_up_at_deadline(*operation.connection);
      return;
    case Operation::Kind::serving:
    case Operation::Kind::finishing:
    case Operation::Kind::finished:
      return;
  }
}

template <bool hard>
void on_deadline(void* operation) {
  interrupt(*static_cast<Operation*>(operation), Status::timed_out, hard);
}

}  // namespace

void start_deadline_timer(Operation& operation, const Deadline& deadline) {
  if (operation.kind >= Operation::Kind::finishing) return;
  operation.deadline.start(operation.engine.platform.timers(), deadline.at, &operation,
                           deadline.hard ? on_deadline<true> : on_deadline<false>);
}

Status cancel(Engine& engine, Request request) {
  if (!request.pending())
    return request.status() == Status::invalid_argument ? request.status() : Status::ok;
  Operation* operation = engine.requests.find(request.id());
  if (operation == nullptr) return Status::invalid_argument;
  interrupt(*operation, Status::cancelled, false);
  return Status::ok;
}

}  // namespace keel::detail
