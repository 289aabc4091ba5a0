// Every operation of a workload, and the promises that hold whatever its kind: it completes once,
// in time, with a status that something explains, and then leaves its buffer alone.
#pragma once

#include <deque>
#include <functional>
#include <string>

#include "sim/workload/buffer.hpp"
#include "sim/workload/cast.hpp"

namespace keel::detail::sim {

class Run;

struct Operation {
  std::uint64_t number = 0;
  std::string_view kind{};
  Actor* actor = nullptr;
  Addressee addressee{};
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
  bool vouched_for = false;
  Completion outcome{};
  TimePoint posted_at{};
  TimePoint ended_at = never;
  // Values of `Run::turn`, which order what happens at the same time. Zero for "not yet".
  std::uint64_t posted_turn = 0;
  std::uint64_t cancelled_turn = 0;
  std::uint64_t ended_turn = 0;

  [[nodiscard]] bool pending() const noexcept { return ended_turn == 0; }
  [[nodiscard]] bool withdrawal_asked(TimePoint by) const noexcept {
    return cancelled_turn != 0 || deadline.at <= by;
  }
  [[nodiscard]] std::string name() const;
};

class Ledger : NonMovable {
 public:
  explicit Ledger(Run& run) : run_(run) {}

  /// Fill the rest in, post it, and hand its request to `follow`.
  Operation& open(Actor& actor, std::string_view kind, const Addressee& addressee = {});
  void follow(Operation& operation, Request request);

  void cancel(Operation& operation);
  /// Cancels one of the actor's operations, and rarely one that has ended.
  void cancel_any(Actor& actor);
  /// Collects the outcomes of the operations that have no handler.
  void poll(Actor& actor);
  /// The actor's worker has been destroyed.
  void bury(Actor& actor);

  /// Nothing is on its way any more, so whatever still waits must have somebody to wait for.
  void check_waiting();
  void check_all_ended();
  /// Adds the excuses that hard deadlines give.
  void note_give_ups();
  /// Checks, and forgets, all operations so far.
  void audit();

 private:
  void end(Operation& operation, const Completion& outcome);
  void check_punctual(const Operation& operation, const Completion& outcome = {});
  [[nodiscard]] bool explained(const Operation& operation) const;

  Run& run_;
  std::deque<Operation> operations_;
  std::size_t audited_ = 0;
  std::vector<Operation*> pending_;
};

}  // namespace keel::detail::sim
