// The public worker: its life, and driving it.
#include "keel/worker.hpp"

#include <utility>

#include "base/error.hpp"
#include "core/api/access.hpp"
#include "core/api/call.hpp"
#include "util/scope.hpp"

namespace keel {

using detail::WorkerImpl;

namespace {

void free_stopped(WorkerImpl* worker, std::unique_lock<detail::ProgressLoop>& lock) {
  std::thread progress_thread = worker->loop.take_progress_thread();
  lock.unlock();
  if (progress_thread.joinable()) progress_thread.join();
  delete worker;
}

// What a handler has left to the call that ran it: an exception, or a worker to be freed.
[[gnu::noinline]] void unwind(WorkerImpl* worker, std::unique_lock<detail::ProgressLoop>& lock) {
  if (worker->loop.is_driving()) return;
  const std::exception_ptr thrown = std::exchange(worker->thrown, nullptr);
  if (worker->loop.has_stopped() && !worker->loop.is_in_use()) free_stopped(worker, lock);
  if (thrown) std::rethrow_exception(thrown);
}

template <class Body>
auto drive(WorkerImpl* worker, Body body) {
  std::unique_lock lock(worker->loop);
  auto result = [&] {
    worker->loop.enter();
    const ScopeExit leave([worker] { worker->loop.leave(); });
    return body(worker->loop);
  }();
  if (worker->thrown || worker->loop.has_stopped()) [[unlikely]]
    unwind(worker, lock);
  return result;
}

[[gnu::noinline]] void unwind(WorkerImpl* worker) {
  std::unique_lock lock(worker->loop);
  unwind(worker, lock);
}

[[gnu::noinline, gnu::flatten]] std::size_t progress_locked(WorkerImpl* worker) {
  if (!is_usable(worker)) return 0;
  return drive(worker, [](detail::ProgressLoop& loop) {
    loop.note_driven();
    return loop.progress();
  });
}

// The last handlers may still use `owner`. A worker that a fork has copied is its parent's, and is
// left alone.
void destroy(WorkerImpl*& owner) noexcept {
  WorkerImpl* const worker = owner;
  if (!is_usable(worker)) return;
  std::unique_lock lock(worker->loop);
  worker->stop();
  owner = nullptr;
  if (worker->loop.is_in_use()) return worker->loop.hand_over();
  free_stopped(worker, lock);
}

}  // namespace

Worker::Worker(Worker&& other) noexcept : impl_(std::exchange(other.impl_, nullptr)) {}

Worker& Worker::operator=(Worker&& other) noexcept {
  if (this != &other) {
    destroy(impl_);
    impl_ = std::exchange(other.impl_, nullptr);
  }
  return *this;
}

Worker::~Worker() { destroy(impl_); }

void detail::Access::abandon(Worker& worker) noexcept {
  if (!is_usable(worker.impl_)) return;
  worker.impl_->requests.forget_handlers();
  worker = Worker();
}

bool detail::Access::has_own_work(const Worker& worker) noexcept {
  return worker.impl_ != nullptr && worker.impl_->loop.has_own_work();
}

[[gnu::flatten]] std::size_t Worker::progress() {
  WorkerImpl* const worker = impl_;
  if (!has_fast_path(worker)) [[unlikely]]
    return progress_locked(worker);
  const std::size_t events = worker->loop.progress();
  if (worker->thrown || worker->loop.has_stopped()) [[unlikely]]
    unwind(worker);
  return events;
}

Status Worker::wait(Duration timeout) {
  if (!is_usable(impl_)) return Status::invalid_argument;
  return drive(impl_, [&](detail::ProgressLoop& loop) { return loop.wait(timeout); });
}

Completion Worker::wait(Request request, Duration timeout) {
  if (!is_usable(impl_)) return {Status::invalid_argument};
  if (!request.pending()) return {request.status()};
  return drive(impl_, [&](detail::ProgressLoop& loop) { return loop.wait(request, timeout); });
}

Status Worker::wait_until(const std::function<bool()>& condition, Duration timeout) {
  if (!is_usable(impl_)) return Status::invalid_argument;
  return drive(impl_, [&](detail::ProgressLoop& loop) { return loop.wait(condition, timeout); });
}

Result<std::size_t> Worker::wait_completions(std::span<QueuedCompletion> room, Duration timeout) {
  if (room.empty() || room.data() == nullptr)
    return detail::make_error(Status::invalid_argument, "there is no room for a completion");
  if (!is_usable(impl_)) return detail::refused<Result<std::size_t>>(Status::invalid_argument);
  return drive(impl_, [&, worker = impl_](detail::ProgressLoop& loop) -> Result<std::size_t> {
    const auto has_any = [worker] { return worker->requests.queued_count() != 0; };
    const Status status =
        loop.refuses_calls() ? Status::invalid_argument : loop.wait(has_any, timeout);
    // With an exception on its way out, the outcomes must stay for a later call.
    if (worker->thrown || status == Status::timed_out) return std::size_t{0};
    if (status == Status::ok) return worker->requests.take_completions(room);
    return detail::make_error(status, "the wait for a completion has ended as {}",
                              to_string(status));
  });
}

void Worker::wake() {
  if (is_usable(impl_)) impl_->loop.wake();
}

int Worker::descriptor() { return is_usable(impl_) ? impl_->platform->descriptor() : -1; }

bool Worker::arm() {
  // With no worker there is no work, and false would make its caller spin.
  if (!is_usable(impl_)) return true;
  const std::lock_guard lock(impl_->loop);
  return impl_->loop.arm_for_caller();
}

TimePoint Worker::now() {
  return is_usable(impl_) ? impl_->platform->now() : std::chrono::steady_clock::now();
}

}  // namespace keel
