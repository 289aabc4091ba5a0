// Drives a worker on an executor for as long as an operation is pending. Not public.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <boost/asio/execution_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>

#include "keel/asio/operation.hpp"
#include "keel/worker.hpp"

namespace keel::detail {

/// All but `executor`, `start` and `stop` need `mutex`. The worker's handlers have it, since they
/// run only inside `turn` and `stop`.
class AsyncLoop : public std::enable_shared_from_this<AsyncLoop> {
 public:
  /// Throws if the executor cannot watch the worker's descriptor.
  AsyncLoop(const boost::asio::any_io_executor& executor, Worker own_worker)
      : worker(std::move(own_worker)), watch_(std::in_place, executor, worker.descriptor()) {}
  AsyncLoop(const AsyncLoop&) = delete;
  AsyncLoop& operator=(const AsyncLoop&) = delete;
  ~AsyncLoop() {
    if (watch_) watch_->release();
  }

  /// Empty once its execution context has gone.
  [[nodiscard]] boost::asio::any_io_executor executor() const {
    return executor_.value_or(boost::asio::any_io_executor());
  }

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
      if (!watch_) return finish(*operation, Status::aborted);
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

  void finish(AsyncOperation& operation, Status status) {
    operation.status = status;
    // As when any other I/O object is destroyed.
    operation.code =
        make_error_code(status == Status::aborted && !watch_ ? Status::cancelled : status);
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

  /// Lets a consumer with a backlog come back for more before the worker reads on, so that the lane
  /// fills up and slows the sender. It lapses, since the consumer may be waiting for the worker.
  void hold_back() { turns_to_skip_ = 8; }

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

  // A worker that is asleep needs nothing: whatever is posted on it makes its descriptor readable.
  void schedule() {
    if (state_ == State::idle) post_turn();
  }
  void post_turn() {
    boost::asio::post(*executor_, [loop = shared_from_this()] { loop->turn(); });
    state_ = State::running;
  }

  // One `progress` for each trip through the executor's queue, so that other handlers get theirs.
  void turn() {
    const std::lock_guard lock(mutex);
    state_ = State::running;
    if (turns_to_skip_ > 0) {
      --turns_to_skip_;
      return go_on(true);
    }
    std::size_t events = 0;
    try {
      events = worker.progress();
    } catch (...) {
      go_on(true);
      throw;
    }
    go_on(events != 0);
  }

  void go_on(bool is_busy) {
    state_ = State::idle;
    if (!watch_ || pending_.empty()) return;
    if (is_busy || !worker.arm()) return post_turn();
    watch_->async_wait(
        boost::asio::posix::descriptor_base::wait_read,
        [loop = shared_from_this()](const boost::system::error_code&) { loop->turn(); });
    state_ = State::asleep;
  }

  // The descriptor is the worker's, so it is released and never closed.
  std::optional<boost::asio::posix::stream_descriptor> watch_;
  std::optional<boost::asio::any_io_executor> executor_ = watch_->get_executor();
  AsyncOperations pending_;
  State state_ = State::idle;
  int turns_to_skip_ = 0;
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
