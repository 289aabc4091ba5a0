// The public worker: its life, driving it, and its counters.
#include "keel/worker.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"
#include "base/scope.hpp"
#include "core/access.hpp"
#include "core/admission.hpp"
#include "core/call.hpp"

namespace keel {

using detail::Engine;
using detail::inspect;

namespace {

void free_stopped(Engine* engine, std::unique_lock<detail::Driver>& lock) {
  std::thread progress_thread = engine->driver.take_progress_thread();
  lock.unlock();
  if (progress_thread.joinable()) progress_thread.join();
  delete engine;
}

// What a handler has left to the call that ran it: an exception, or a worker to be freed.
[[gnu::noinline]] void unwind(Engine* engine, std::unique_lock<detail::Driver>& lock) {
  if (engine->driver.is_driving()) return;
  const std::exception_ptr thrown = std::exchange(engine->thrown, nullptr);
  if (engine->driver.has_stopped() && !engine->driver.is_in_use()) free_stopped(engine, lock);
  if (thrown) std::rethrow_exception(thrown);
}

template <class Body>
auto drive(Engine* engine, Body body) {
  std::unique_lock lock(engine->driver);
  const auto result = [&] {
    engine->driver.enter();
    const detail::ScopeExit leave([engine] { engine->driver.leave(); });
    return body(engine->driver);
  }();
  if (engine->thrown || engine->driver.has_stopped()) [[unlikely]]
    unwind(engine, lock);
  return result;
}

[[gnu::noinline]] void unwind(Engine* engine) {
  std::unique_lock lock(engine->driver);
  unwind(engine, lock);
}

[[gnu::noinline, gnu::flatten]] std::size_t progress_locked(Engine* engine) {
  if (!is_usable(engine)) return 0;
  return drive(engine, [](detail::Driver& driver) { return driver.progress(); });
}

// The last handlers may still use `owner`. A worker that a fork has copied is its parent's, and is
// left alone.
void destroy(Engine*& owner) noexcept {
  Engine* const engine = owner;
  if (!is_usable(engine)) return;
  std::unique_lock lock(engine->driver);
  engine->driver.stop();
  owner = nullptr;
  if (engine->driver.is_in_use()) return engine->driver.hand_over();
  free_stopped(engine, lock);
}

constexpr std::string_view unacknowledged = "unacknowledged_bytes";

std::uint64_t count_unacknowledged_bytes(Engine& engine) {
  std::uint64_t total = 0;
  engine.connections.for_each([&](const detail::Connection& each) {
    if (each.lane) total += each.lane->unacknowledged_bytes();
  });
  return total;
}

// One counter visits every lane, and so is zero unless `visits_lanes`.
auto read_counters(Engine& engine, bool visits_lanes) {
  engine.driver.tidy();
  const detail::Counters& counts = engine.counters;
  return std::to_array<Counter>({
      {"stale_dropped", counts.stale_dropped},
      {"no_handler_dropped", counts.no_handler_dropped},
      {"protocol_errors", counts.protocol_errors},
      {"strangers_dropped", counts.strangers_dropped},
      {"accepts_refused", counts.accepts_refused},
      {"endpoints_failed", counts.endpoints_failed},
      {"rendezvous_offered", counts.rendezvous_offered},
      {"budget_fallbacks", counts.budget_fallbacks},
      {"bytes_read_directly", counts.bytes_read_directly},
      {"bytes_streamed_in", counts.bytes_streamed_in},
      {"ib_bytes_sent", counts.ib_bytes_sent},
      {"ib_bytes_read", counts.ib_bytes_read},
      {"ib_bytes_written", counts.ib_bytes_written},
      {"ib_atomics", counts.ib_atomics},
      {"ib_registrations", counts.ib_registrations},
      {"requests", engine.requests.size()},
      {"endpoints", engine.connections.size()},
      {"messages", engine.messages.size()},
      {"regions", engine.regions.size()},
      {"unexpected_bytes", engine.unexpected_bytes},
      {"pending_connections", engine.admission->pending_count()},
      {"ib_queue_pairs", counts.ib_queue_pairs},
      {unacknowledged, visits_lanes ? count_unacknowledged_bytes(engine) : 0},
  });
}

}  // namespace

Worker::Worker(Worker&& other) noexcept : engine_(std::exchange(other.engine_, nullptr)) {}

Worker& Worker::operator=(Worker&& other) noexcept {
  if (this != &other) {
    destroy(engine_);
    engine_ = std::exchange(other.engine_, nullptr);
  }
  return *this;
}

Worker::~Worker() { destroy(engine_); }

void detail::Access::abandon(Worker& worker) noexcept {
  if (!is_usable(worker.engine_)) return;
  worker.engine_->requests.for_each([](Operation& operation) { operation.handler = nullptr; });
  worker = Worker();
}

bool detail::Access::has_own_work(const Worker& worker) noexcept {
  return worker.engine_ != nullptr && worker.engine_->driver.has_own_work();
}

[[gnu::flatten]] std::size_t Worker::progress() {
  Engine* const engine = engine_;
  if (!is_plain(engine)) [[unlikely]]
    return progress_locked(engine);
  const std::size_t events = engine->driver.progress();
  if (engine->thrown || engine->driver.has_stopped()) [[unlikely]]
    unwind(engine);
  return events;
}

Status Worker::wait(Duration timeout) {
  if (!is_usable(engine_)) return Status::invalid_argument;
  return drive(engine_, [&](detail::Driver& driver) { return driver.wait(timeout); });
}

Completion Worker::wait(Request request, Duration timeout) {
  if (!is_usable(engine_)) return {Status::invalid_argument};
  if (!request.pending()) return {request.status()};
  return drive(engine_, [&](detail::Driver& driver) { return driver.wait(request, timeout); });
}

Status Worker::wait_until(const std::function<bool()>& condition, Duration timeout) {
  if (!is_usable(engine_)) return Status::invalid_argument;
  return drive(engine_, [&](detail::Driver& driver) { return driver.wait(condition, timeout); });
}

void Worker::wake() {
  if (is_usable(engine_)) engine_->driver.wake();
}

int Worker::descriptor() { return is_usable(engine_) ? engine_->platform.descriptor() : -1; }

bool Worker::arm() {
  // With no worker there is no work, and false would make its caller spin.
  if (!is_usable(engine_)) return true;
  const std::lock_guard lock(engine_->driver);
  return engine_->driver.arm_for_caller();
}

TimePoint Worker::now() {
  return is_usable(engine_) ? engine_->platform.now() : std::chrono::steady_clock::now();
}

std::vector<Counter> Worker::counters() {
  if (!is_usable(engine_)) return {};
  const std::lock_guard lock(engine_->driver);
  const auto all = read_counters(*engine_, true);
  std::vector<Counter> copy;
  (void)detail::try_allocating([&] { copy.assign(all.begin(), all.end()); });
  return copy;
}

Result<std::uint64_t> Worker::counter(std::string_view name) {
  return inspect<Result<std::uint64_t>>(engine_, [&](Engine& engine) -> Result<std::uint64_t> {
    for (const Counter& each : read_counters(engine, name == unacknowledged)) {
      if (each.name == name) return each.value;
    }
    return detail::make_error(Status::invalid_argument, "there is no counter '{}'", name);
  });
}

}  // namespace keel
