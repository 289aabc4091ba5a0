// Drives a worker on an executor for as long as an operation is pending. Not public.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <boost/asio/execution_context.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>

#include "keel/asio/operation.hpp"
#include "keel/worker.hpp"

namespace keel::detail {

/// All but `executor`, `start` and `stop` need `mutex`. The worker's handlers have it, since they
/// run only inside `turn` and `stop`. A simulated worker's need none: a world runs one thread at a
/// time.
class AsyncLoop : public std::enable_shared_from_this<AsyncLoop> {
 public:
  /// Throws if the executor cannot watch the worker's descriptor.
  AsyncLoop(const boost::asio::any_io_executor& executor, Worker own_worker)
      : worker(std::move(own_worker)),
        watch_(std::in_place, executor, worker.descriptor()),
        executor_(executor) {}
  /// For a simulated worker, which has no descriptor.
  AsyncLoop(boost::asio::io_context& io, Worker own_worker)
      : worker(std::move(own_worker)), simulated_io_(&io), executor_(io.get_executor()) {}
  AsyncLoop(const AsyncLoop&) = delete;
  AsyncLoop& operator=(const AsyncLoop&) = delete;
  ~AsyncLoop() {
    if (watch_) watch_->release();
  }

  /// Empty once its execution context has gone.
  [[nodiscard]] boost::asio::any_io_executor executor() const {
    return executor_.value_or(boost::asio::any_io_executor());
  }

  [[nodiscard]] bool is_simulated() const noexcept { return simulated_io_ != nullptr; }
  [[nodiscard]] bool has_stopped() const noexcept { return has_stopped_; }

  /// Makes an operation for `handler`, and has `begin` set it going.
  template <class Value, class Handler, class Begin>
  void start(Handler handler, const Begin& begin) {
    const std::lock_guard lock(mutex);
    if (!executor_) return;
    auto operation =
        std::make_shared<HandledOperation<Value, Handler>>(std::move(handler), *executor_);
    operation->on_cancellation(Canceller{weak_from_this(), operation});
    operation->place = pending_.insert(pending_.end(), operation);
    try {
      if (has_stopped_) return finish(*operation, Status::aborted);
      schedule();
      begin(*this, std::shared_ptr<AsyncOperationOf<Value>>(operation));
    } catch (...) {
      if (std::exchange(operation->status, Status::aborted) == Status::pending) {
        pending_.erase(operation->place);
      }
      throw;
    }
  }

  /// Ends `operation` with `request`, and gives the outcome to `report` first.
  template <class Report>
  void follow(AsyncOperation& operation, Request request, Report report) {
    const auto end = [this, &operation, report](const Completion& completion) {
      report(completion);
      finish(operation, completion.status);
    };
    if (!request.pending()) return end({request.status()});
    // What is over already must not cost a `progress`, which would bring more messages.
    if (const Completion now = worker.test(request); now.status != Status::pending) return end(now);
    const Status attached = worker.on_complete(request, end);
    if (attached != Status::ok) return end({attached});
    operation.request = request;
  }
  void follow(AsyncOperationOf<Completion>& operation, Request request) {
    follow(operation, request,
           [&operation](const Completion& outcome) { operation.value = outcome; });
  }

  /// Ends `operation` once `duration` has passed on the worker's clock.
  void sleep(const std::shared_ptr<AsyncOperation>& operation, Duration duration) {
    const TimePoint now = worker.now();
    const TimePoint until = now + std::clamp(duration, Duration::zero(), TimePoint::max() - now);
    if (is_simulated()) {
      sleepers_.emplace(until, operation);
      return;
    }
    operation->timer = std::make_unique<boost::asio::steady_timer>(*executor_, until);
    operation->timer->async_wait([loop = shared_from_this(), weak = std::weak_ptr(operation)](
                                     const boost::system::error_code&) {
      const std::lock_guard lock(loop->mutex);
      const auto sleeper = weak.lock();
      if (sleeper && sleeper->status == Status::pending) loop->finish(*sleeper, Status::ok);
    });
  }

  void finish(AsyncOperation& operation, Status status) {
    operation.timer.reset();
    operation.status = status;
    // As when any other I/O object is destroyed.
    operation.code =
        make_error_code(status == Status::aborted && has_stopped_ ? Status::cancelled : status);
    if (!executor_) return;
    std::shared_ptr<AsyncOperation> own = std::move(*operation.place);
    pending_.erase(operation.place);
    // A sleep that nobody waits for would keep `io_context::run` from returning.
    if (pending_.empty() && state_ == State::asleep) worker.wake();
    boost::asio::post(*executor_, [done = std::move(own)] { done->deliver(); });
  }

  void cancel(AsyncOperation& operation) {
    if (operation.status != Status::pending) return;
    if (!operation.request.pending()) return finish(operation, Status::cancelled);
    (void)worker.cancel(operation.request);
  }
  void cancel_all() {
    for (const auto& operation : AsyncOperations(pending_)) cancel(*operation);
  }

  /// An endpoint stays paused until each queue that has paused it has resumed it.
  void pause_active(Endpoint endpoint) {
    if (pauses_[endpoint]++ == 0) (void)worker.pause_active(endpoint);
  }
  void resume_active(Endpoint endpoint) {
    if (--pauses_[endpoint] > 0) return;
    pauses_.erase(endpoint);
    (void)worker.resume_active(endpoint);
  }

  /// Ends an endpoint that nobody will be told of.
  void drop(Endpoint endpoint, const CloseOptions& options = {.force = true}) {
    const Request closing = worker.close(endpoint, options);
    if (closing.pending()) (void)worker.on_complete(closing, [](const Completion&) {});
  }

  /// Destroys the worker. Without `run_handlers`, it also lets go of the executor, and destroys the
  /// handlers unrun.
  void stop(bool run_handlers) {
    AsyncOperations abandoned;  // they may own the adapter, so they go after the lock
    const std::lock_guard lock(mutex);
    if (!run_handlers) executor_.reset();
    if (watch_) watch_->release();
    watch_.reset();
    has_stopped_ = true;
    worker = Worker();
    if (!executor_) return abandoned.swap(pending_);
    while (!pending_.empty()) finish(*pending_.front(), Status::aborted);
  }

  std::recursive_mutex mutex;
  Worker worker;

 private:
  enum class State { idle, running, asleep };

  struct Canceller {
    std::weak_ptr<AsyncLoop> weak_loop;
    std::weak_ptr<AsyncOperation> weak_operation;

    void operator()() const {
      const auto loop = weak_loop.lock();
      if (!loop) return;
      const std::lock_guard lock(loop->mutex);
      if (const auto operation = weak_operation.lock()) loop->cancel(*operation);
    }
  };

  // A real worker that is asleep needs nothing: whatever is posted on it makes its descriptor
  // readable. A simulated one is found asleep only by code outside its task.
  void schedule() {
    if (state_ == State::idle) post_turn();
    if (state_ == State::asleep && is_simulated()) worker.wake();
  }
  void post_turn() {
    boost::asio::post(*executor_, [loop = shared_from_this()] { loop->turn(); });
    state_ = State::running;
  }

  // One `progress` for each trip through the executor's queue, so that other handlers get theirs.
  void turn() {
    if (is_simulated()) return simulated_turn();
    const std::lock_guard lock(mutex);
    state_ = State::running;
    std::size_t events = 0;
    try {
      events = worker.progress();
    } catch (...) {
      go_on(true);
      throw;
    }
    go_on(events != 0);
  }

  // Virtual time passes only inside the worker's calls, so the loop sleeps in `wait`. It may do so
  // only if the context has no handler ready. It holds no lock, since the rest of the world runs
  // meanwhile.
  void simulated_turn() {
    try {
      const bool has_run_handler = simulated_io_->poll_one() != 0;
      if (!pending_.empty()) has_run_handler ? void(worker.progress()) : wait_in_virtual_time();
      wake_sleepers();
    } catch (...) {
      go_on(true);
      throw;
    }
    go_on(true);
  }
  void wait_in_virtual_time() {
    const TimePoint until = sleepers_.empty() ? TimePoint::max() : sleepers_.begin()->first;
    state_ = State::asleep;
    const Status status = worker.wait(until == TimePoint::max() ? forever : until - worker.now());
    state_ = State::running;
    // Outside a task, a wait that nothing can ever end returns, and so must `io_context::run`.
    if (status != Status::ok && until == TimePoint::max() && !has_stopped_) simulated_io_->stop();
  }
  // It also drops cancelled sleepers from the front, so that no time passes for their sake.
  void wake_sleepers() {
    for (; !sleepers_.empty(); sleepers_.erase(sleepers_.begin())) {
      const auto sleeper = sleepers_.begin()->second.lock();
      if (!sleeper || sleeper->status != Status::pending) continue;
      if (sleepers_.begin()->first > worker.now()) return;
      finish(*sleeper, Status::ok);
    }
  }

  void go_on(bool is_busy) {
    state_ = State::idle;
    if (has_stopped_ || pending_.empty()) return;
    if (is_busy || !worker.arm()) return post_turn();
    watch_->async_wait(
        boost::asio::posix::descriptor_base::wait_read,
        [loop = shared_from_this()](const boost::system::error_code&) { loop->turn(); });
    state_ = State::asleep;
  }

  // The descriptor is the worker's, so it is released and never closed.
  std::optional<boost::asio::posix::stream_descriptor> watch_;
  boost::asio::io_context* simulated_io_ = nullptr;
  std::optional<boost::asio::any_io_executor> executor_;
  AsyncOperations pending_;
  State state_ = State::idle;
  bool has_stopped_ = false;
  std::multimap<TimePoint, std::weak_ptr<AsyncOperation>> sleepers_;  // in virtual time
  std::map<Endpoint, int> pauses_;
};

/// Stops the loops of an execution context that is being destroyed. A handler may own the adapter
/// that holds it, and then nothing else would free either.
class AsyncService final : public boost::asio::execution_context::service {
 public:
  using key_type = AsyncService;
  static inline boost::asio::execution_context::id id;

  explicit AsyncService(boost::asio::execution_context& context) : service(context) {}

  void add(const std::shared_ptr<AsyncLoop>& loop) {
    const std::lock_guard lock(mutex_);
    std::erase_if(loops_, [](const auto& each) { return each.expired(); });
    loops_.push_back(loop);
  }
  [[nodiscard]] bool has_simulated_worker() {
    const std::lock_guard lock(mutex_);
    return std::any_of(loops_.begin(), loops_.end(), [](const auto& each) {
      const auto loop = each.lock();
      return loop && loop->is_simulated() && !loop->has_stopped();
    });
  }

 private:
  void shutdown() override {
    for (const auto& each : std::exchange(loops_, {})) {
      if (const auto loop = each.lock()) loop->stop(false);
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<AsyncLoop>> loops_;
};

}  // namespace keel::detail
