// Records every operation, and checks what Keel promises for all kinds: an operation completes
// once, in time, with an allowed status, and does not touch its buffer afterwards.
#pragma once

#include <deque>
#include <functional>
#include <string>

#include "sim/workload/actor.hpp"
#include "sim/workload/buffer.hpp"

namespace keel::detail::sim {

class Run;

/// What a cancel or a deadline does to an operation that has begun.
enum class Stopping : std::uint8_t {
  if_in_time,  // it either has no effect or goes on
  midway,      // a put batch, which then ends with `outcome_unknown`
  at_once,     // a get batch, which never waits for its peer
};

struct Operation {
  std::uint64_t number = 0;
  std::string_view kind{};
  Actor* actor = nullptr;
  TargetRef dest{};
  Deadline deadline{};
  Stopping stopping = Stopping::if_in_time;
  Buffer buffer{};
  /// A receive that names a `Peer` may match on another endpoint than the one it was posted on.
  bool may_change_endpoint = false;
  /// The workload's own checks, which run at completion, before the buffer is retired.
  std::function<void(Operation&)> on_end{};

  Request request{};
  bool polled = false;     // it has no completion handler
  bool is_queued = false;  // it is polled through the completion queue
  /// The worker was destroyed before the outcome was polled.
  bool unreported = false;
  /// The workload has found a reason for the operation's error.
  bool is_error_expected = false;
  Completion outcome{};
  TimePoint posted_at{};
  TimePoint cancelled_at = never;
  TimePoint ended_at = never;
  TimePoint flushed_at = never;  // when a flush has said that the transport has taken it
  // Values of `Run::tick`, which orders events of the same virtual time. Zero means "not yet".
  std::uint64_t posted_tick = 0;
  std::uint64_t cancelled_tick = 0;
  std::uint64_t ended_tick = 0;

  [[nodiscard]] bool pending() const noexcept { return ended_tick == 0; }
  [[nodiscard]] bool cancel_requested(TimePoint by) const noexcept {
    return cancelled_tick != 0 || deadline.at <= by;
  }
  [[nodiscard]] std::string name() const;
};

class RequestTracker : NonMovable {
 public:
  explicit RequestTracker(Run& run) : run_(run) {}

  /// Starts a record. The caller fills in the rest, and passes it to `post` or `track`.
  Operation& create(Actor& actor, std::string_view kind, const TargetRef& dest = {});
  void track(Operation& operation, Request request);
  /// Tracks the request that `call(worker)` or `call(worker, the operation's buffers)` returns.
  template <class Call>
  void post(Operation& operation, Call call) {
    if constexpr (std::is_invocable_v<Call, Worker&>) {
      track(operation, operation.actor->call(call));
    } else {
      constexpr bool is_source = std::is_invocable_v<Call, Worker&, ConstBuffers>;
      using Byte = std::conditional_t<is_source, const std::byte, std::byte>;
      track(operation, operation.buffer.with_buffers<Byte>([&](const Buffers<Byte>& buffers) {
        return operation.actor->call([&](Worker& worker) {
          operation.buffer.rewind();
          return call(worker, buffers);
        });
      }));
    }
  }

  void cancel(Operation& operation);
  /// Calls `Worker::expire`, which gives the operation a hard deadline that passes now.
  void expire(Operation& operation);
  /// Cancels one of the actor's operations, and rarely one that has ended.
  void cancel_any(Actor& actor);
  /// Collects the outcomes of the operations that have no handler.
  void poll(Actor& actor);
  /// Ends the polled operations of an actor whose worker has been destroyed.
  void end_unreported(Actor& actor);

  /// Checks, while the world is idle, that no pending operation is late or waits for a dead peer.
  void check_waiting();
  void check_all_ended();
  /// Allows the errors that follow when a hard deadline aborts an endpoint.
  void allow_hard_deadline_errors();
  /// Checks the status and the buffer of each operation since the last call.
  void verify();

 private:
  void end(Operation& operation, const Completion& outcome);
  void take_completions(Actor& actor);
  void check_is_gone(const Operation& operation);
  void check_not_late(const Operation& operation, const Completion& outcome = {});
  [[nodiscard]] bool is_explained(const Operation& operation) const;

  Run& run_;
  std::deque<Operation> operations_;
  std::size_t verified_ = 0;
  std::vector<Operation*> pending_;
};

}  // namespace keel::detail::sim
