// The public worker: its life, driving it, and its counters.
#include "keel/worker.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"
#include "core/api/access.hpp"
#include "core/api/call.hpp"
#include "core/wireup/acceptor.hpp"
#include "util/scope.hpp"

namespace keel {

using detail::with_lock;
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
  const auto result = [&] {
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
  return drive(worker, [](detail::ProgressLoop& loop) { return loop.progress(); });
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

constexpr std::string_view unacknowledged = "unacknowledged_bytes";

std::uint64_t count_unacknowledged_bytes(WorkerImpl& worker) {
  std::uint64_t total = 0;
  worker.wireup.endpoints.for_each(
      [&](const detail::EndpointSink& each) { total += each.channel().unacknowledged_bytes(); });
  return total;
}

// One counter visits every lane, and so is zero unless `visits_lanes`.
auto read_counters(WorkerImpl& worker, bool visits_lanes) {
  worker.loop.tidy();
  const detail::Counters& counts = worker.counters;
  return std::to_array<Counter>({
      {"stale_dropped", counts.stale_dropped},
      {"no_handler_dropped", counts.no_handler_dropped},
      {"protocol_errors", counts.protocol_errors},
      {"strangers_dropped", counts.strangers_dropped},
      {"accepts_refused", counts.accepts_refused},
      {"endpoints_failed", counts.endpoints_failed},
      {"reconnects", counts.reconnects},
      {"failovers", counts.failovers},
      {"replayed_bytes", counts.replayed_bytes},
      {"rendezvous_offered", counts.rendezvous_offered},
      {"budget_fallbacks", counts.budget_fallbacks},
      {"bytes_read_directly", counts.bytes_read_directly},
      {"bytes_streamed_in", counts.bytes_streamed_in},
      {"ib_bytes_sent", counts.ib_bytes_sent},
      {"ib_bytes_read", counts.ib_bytes_read},
      {"ib_bytes_written", counts.ib_bytes_written},
      {"ib_atomics", counts.ib_atomics},
      {"ib_registrations", counts.ib_registrations},
      {"requests", worker.requests.size()},
      {"endpoints", worker.wireup.endpoints.size()},
      {"messages", worker.shared.store.messages.size()},
      {"regions", worker.regions.size()},
      {"unexpected_bytes", worker.shared.credits.held_bytes()},
      {"replay_bytes", worker.wireup.bond_commons.replay_pool.kept_bytes()},
      {"pending_connections", worker.wireup.acceptor->pending_count()},
      {"ib_queue_pairs", counts.ib_queue_pairs},
      {unacknowledged, visits_lanes ? count_unacknowledged_bytes(worker) : 0},
  });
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

std::vector<Counter> Worker::counters() {
  if (!is_usable(impl_)) return {};
  const std::lock_guard lock(impl_->loop);
  const auto all = read_counters(*impl_, true);
  std::vector<Counter> copy;
  (void)try_allocating([&] { copy.assign(all.begin(), all.end()); });
  return copy;
}

Result<std::uint64_t> Worker::counter(std::string_view name) {
  return with_lock<Result<std::uint64_t>>(impl_, [&](WorkerImpl& worker) -> Result<std::uint64_t> {
    for (const Counter& each : read_counters(worker, name == unacknowledged)) {
      if (each.name == name) return each.value;
    }
    return detail::make_error(Status::invalid_argument, "there is no counter '{}'", name);
  });
}

}  // namespace keel
