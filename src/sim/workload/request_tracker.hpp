// Every operation of a workload, and the promises that hold whatever its kind: it completes once,
// in time, with a status that something explains, and then leaves its buffer alone.
#pragma once

#include <deque>
#include <functional>
#include <string>

#include "sim/workload/actor.hpp"
#include "sim/workload/buffer.hpp"

namespace keel::detail::sim {

class Run;

struct Operation {
  std::uint64_t number = 0;
  std::string_view kind{};
  Actor* actor = nullptr;
  TargetRef dest{};
  Deadline deadline{};
  Buffer buffer{};
  /// A receive that names a `Peer` may match on another endpoint than the one it was posted on.
  bool may_change_endpoint = false;
  /// The family's own checks. It is called before the buffer is retired.
  std::function<void(Operation&)> on_end{};

  Request request{};
  bool polled = false;  // it has no completion handler
  /// Its worker was destroyed before anybody asked for its outcome.
  bool unreported = false;
  /// Its family has found the reason for its error.
  bool is_error_expected = false;
  Completion outcome{};
  TimePoint posted_at{};
  TimePoint ended_at = never;
  // Values of `Run::tick`, which order what happens at the same time. Zero for "not yet".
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

  /// Fill the rest in, post it, and hand its request to `track`.
  Operation& create(Actor& actor, std::string_view kind, const TargetRef& dest = {});
  void track(Operation& operation, Request request);

  void cancel(Operation& operation);
  /// Cancels one of the actor's operations, and rarely one that has ended.
  void cancel_any(Actor& actor);
  /// Collects the outcomes of the operations that have no handler.
  void poll(Actor& actor);
  /// The actor's worker has been destroyed.
  void end_unreported(Actor& actor);

  /// Nothing is on its way any more, so whatever still waits must have somebody to wait for.
  void check_waiting();
  void check_all_ended();
  /// Adds the excuses that hard deadlines give.
  void allow_hard_deadline_errors();
  /// Checks, and forgets, all operations so far.
  void verify();

 private:
  void end(Operation& operation, const Completion& outcome);
  void check_not_late(const Operation& operation, const Completion& outcome = {});
  [[nodiscard]] bool is_explained(const Operation& operation) const;

  Run& run_;
  std::deque<Operation> operations_;
  std::size_t verified_ = 0;
  std::vector<Operation*> pending_;
};

}  // namespace keel::detail::sim
