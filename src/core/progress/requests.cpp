// Completion handlers: attaching them, and running them in order.
#include "core/progress/requests.hpp"

#include "core/api/worker_impl.hpp"

namespace keel::detail {

[[gnu::noinline]] RequestImpl* Requests::create_new(RequestImpl::Kind kind) noexcept {
  RequestImpl* operation = nullptr;
  (void)try_allocating([&] { operation = map_.create(worker_, kind); });
  if (operation != nullptr) operation->posted_at = clock_.recent_time();
  return operation;
}

void Requests::finish_in_turn(RequestImpl& operation, Status status) noexcept {
  if (!has_ready()) return finish(operation, status);
  settle(operation, status, status);
  operation.kind = RequestImpl::Kind::finishing;
  make_ready(operation);
}

Status Requests::on_complete(Request request, CompletionHandler&& handler) {
  if (!handler) return Status::invalid_argument;
  RequestImpl* operation =
      request.pending() ? find(request.id()) : create(RequestImpl::Kind::finished);
  if (operation == nullptr) {
    return request.pending() ? Status::invalid_argument : Status::limit_reached;
  }
  if (operation->handler) return Status::invalid_argument;
  if (!request.pending()) operation->result = {request.status()};
  operation->handler = std::move(handler);
  if (operation->kind == RequestImpl::Kind::finished) make_ready(*operation);
  return Status::ok;
}

std::size_t Requests::run_ready() {
  std::size_t count = 0;
  // A handler that destroys the worker runs the others itself, and so empties the list.
  for (const std::size_t due = ready_count_; count < due && has_ready(); ++count) {
    RequestImpl& operation = ready_.front();
    ready_.pop_front();
    --ready_count_;
    operation.kind = RequestImpl::Kind::finished;
    if (!operation.handler) continue;
    const CompletionHandler handler = std::exchange(operation.handler, nullptr);
    const Completion result = operation.result;
    park(operation);
    worker_.call_user([&] { handler(result); });
  }
  return count;
}

}  // namespace keel::detail
