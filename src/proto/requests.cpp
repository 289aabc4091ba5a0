// The slow paths of requests: deadlines, cancels and completion handlers.
#include "proto/requests.hpp"

#include "proto/runtime.hpp"

namespace keel::detail {

RequestImpl* Requests::create(RequestOwner* owner, const Deadline& deadline,
                              Cursor&& data) noexcept {
  RequestImpl* request = nullptr;
  const bool has_memory = try_allocating([&] {
    request = map_.create(owner, timers_.recent_time(), std::move(data));
    if (request == nullptr || deadline.at == TimePoint::max()) return;
    request->deadline_ = new (runtime_.blocks.take(sizeof(Timer)).data()) Timer;
    request->deadline_->start(timers_, deadline.at, request,
                              deadline.hard ? on_deadline<Interruption::hard_deadline>
                                            : on_deadline<Interruption::cancel>);
  });
  if (!has_memory && request != nullptr) map_.destroy(*request);
  return has_memory ? request : nullptr;
}

void Requests::free_extras(RequestImpl& request) noexcept {
  request.data.free_list();
  if (request.deadline_ == nullptr) return;
  std::destroy_at(request.deadline_);
  runtime_.blocks.give_back({reinterpret_cast<std::byte*>(request.deadline_), sizeof(Timer)});
}

void Requests::note_sparse() noexcept { runtime_.trim_soon(); }

void Requests::complete_in_turn(RequestImpl& request, Status status) noexcept {
  if (!has_ready()) return complete(request, {status});
  settle(request, {status});
  make_ready(request);
}

Request Requests::finish_posting(RequestImpl& request) noexcept {
  if (!request.is_finished_) return request.handle();
  const Completion& outcome = request.state<Completion>();
  return outcome.cause == outcome.status ? Request(take_outcome(request).status) : request.handle();
}

void Requests::stop(RequestImpl& request, RequestImpl::Stop reason, Interruption interruption) {
  if (request.first_stop_ == RequestImpl::Stop::none) request.first_stop_ = reason;
  if (request.owner != nullptr) request.owner->interrupt(request, interruption);
}

template <Interruption interruption>
void Requests::on_deadline(void* request) {
  stop(*static_cast<RequestImpl*>(request), RequestImpl::Stop::deadline, interruption);
}

Status Requests::cancel(Request handle) {
  if (!handle.pending()) {
    return handle.status() == Status::invalid_argument ? Status::invalid_argument : Status::ok;
  }
  RequestImpl* request = map_.find(RequestId{handle.id()});
  if (request == nullptr) return Status::invalid_argument;
  stop(*request, RequestImpl::Stop::cancel, Interruption::cancel);
  return Status::ok;
}

Status Requests::on_complete(Request handle, CompletionHandler&& handler) {
  if (!handler) return Status::invalid_argument;
  RequestImpl* request = handle.pending() ? map_.find(RequestId{handle.id()}) : create(nullptr);
  if (request == nullptr)
    return handle.pending() ? Status::invalid_argument : Status::limit_reached;
  if (request->handler_) return Status::invalid_argument;
  if (!handle.pending()) complete(*request, {handle.status()});
  std::construct_at(&request->handler_, std::move(handler));  // an assignment would swap twice
  if (request->is_finished_) make_ready(*request);
  return Status::ok;
}

Status Requests::remove_handler(Request handle) noexcept {
  RequestImpl* request = handle.pending() ? map_.find(RequestId{handle.id()}) : nullptr;
  if (request == nullptr || !request->handler_) return Status::invalid_argument;
  if (request->is_finished_) {
    unlist<RequestImpl>(*request);
    --ready_count_;
  }
  // It is destroyed last, since what it holds may call the worker.
  const CompletionHandler removed = std::exchange(request->handler_, nullptr);
  return Status::ok;
}

std::size_t Requests::run_ready() {
  std::size_t count = 0;
  // A handler that destroys the worker runs the others itself, and so empties the queue.
  for (const std::size_t due = ready_count_; count < due && has_ready(); ++count) {
    RequestImpl& request = ready_.front();
    ready_.pop_front();
    --ready_count_;
    request.is_finished_ = true;
    if (!request.handler_) continue;
    const CompletionHandler handler = std::exchange(request.handler_, nullptr);
    const Completion outcome = take_outcome(request);
    runtime_.call_user([&] { handler(outcome); });
  }
  return count;
}

void Requests::forget_handlers() noexcept {
  map_.for_each([](RequestImpl& request) { request.handler_ = nullptr; });
}

}  // namespace keel::detail
