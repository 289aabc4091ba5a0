// Tracks operations until they complete, and checks how and when they did.
#include "sim/workload/request_tracker.hpp"

#include <array>

#include "sim/workload/run.hpp"

namespace keel::detail::sim {

std::string Operation::name() const {
  return fmt::format("{} {} of {}", kind, number, actor->name());
}

Operation& RequestTracker::create(Actor& actor, std::string_view kind, const TargetRef& dest) {
  Operation& operation = operations_.emplace_back();
  operation.number = operations_.size();
  operation.kind = kind;
  operation.actor = &actor;
  operation.dest = dest;
  operation.posted_at = run_.now();
  operation.posted_tick = run_.tick();
  run_.count_operation();
  if (Trace* trace = run_.simulation().trace()) {
    const std::optional<HostId> remote = dest.remote_host();
    trace->span(
        actor.host(), operation.number, true, kind,
        fmt::format("{}, with {}", operation.name(), remote ? host_name(*remote) : "anybody"));
  }
  return operation;
}

void RequestTracker::track(Operation& operation, Request request) {
  Actor& actor = *operation.actor;
  operation.request = request;
  if (operation.dest.ep == nullptr) operation.dest.resolve(actor);
  pending_.push_back(&operation);
  operation.polled = run_.random().chance(0.2);
  operation.is_queued = operation.polled && run_.random().chance(0.5);
  if (operation.is_queued) {
    const Status status = actor.call(
        [&](Worker& worker) { return worker.queue_completion(request, operation.number); });
    run_.check(status == Status::ok, operation, "could not be given to the completion queue");
  }
  if (operation.polled) return poll(actor);

  const auto handler = [this, &operation](const Completion& outcome) {
    const HeapScope exempt(nullptr);
    end(operation, outcome);
    run_.react(*operation.actor);
  };
  const Status status =
      actor.call([&](Worker& worker) { return worker.on_complete(request, handler); });
  run_.check(status == Status::ok, operation, "could not be given a completion handler");
  run_.check(operation.pending(), operation, "was reported inside on_complete");
}

void RequestTracker::end(Operation& operation, const Completion& outcome) {
  if (!run_.check(operation.pending(), operation, "completed twice")) return;
  run_.check(outcome.status != Status::pending, operation, "completed as pending");
  if (!operation.polled) check_not_late(operation, outcome);
  operation.outcome = outcome;
  operation.ended_at = run_.now();
  operation.ended_tick = run_.tick();
  std::erase(pending_, &operation);
  if (Trace* trace = run_.simulation().trace()) {
    trace->span(operation.actor->host(), operation.number, false, operation.kind,
                fmt::format("{} ended with {} ({})", operation.name(), to_string(outcome.status),
                            to_string(outcome.cause)));
  }
  run_.check(operation.buffer.is_unchanged_since_fill(), operation, "changed its buffer");
  if (operation.on_end) operation.on_end(operation);
  operation.buffer.retire();
}

void RequestTracker::check_not_late(const Operation& operation, const Completion& outcome) {
  const auto is_past = [&](TimePoint due) {
    return operation.actor->has_had_time(std::max(due, operation.posted_at));
  };
  const EndpointRecord* ep = operation.dest.ep;
  if (operation.may_change_endpoint) {
    // Only the completion says whether the receive has matched, and on which endpoint.
    if (outcome.status == Status::pending) ep = nullptr;
    const auto matched = operation.actor->endpoints.find(outcome.message.source);
    if (outcome.message.source != Endpoint::none) {
      ep = matched == operation.actor->endpoints.end() ? nullptr : &matched->second;
    }
  }
  run_.check(!operation.deadline.hard || !is_past(operation.deadline.at), operation,
             "missed its hard deadline");
  run_.check(operation.stopping != Stopping::at_once ||
                 !is_past(std::min(operation.cancelled_at, operation.deadline.at)),
             operation, "still waited after its cancel or its deadline");
  run_.check(!is_past(operation.flushed_at), operation, "outlasted a flush that covered it");
  run_.check(ep == nullptr || !is_past(ep->ended_at), operation, "outlasted its endpoint");
}

void RequestTracker::cancel(Operation& operation) {
  if (operation.cancelled_tick == 0) operation.cancelled_tick = run_.tick();
  operation.cancelled_at = std::min(operation.cancelled_at, run_.now());
  run_.note(*operation.actor, "cancel", operation.name());
  (void)operation.actor->call([&](Worker& worker) { return worker.cancel(operation.request); });
}

void RequestTracker::expire(Operation& operation) {
  if (!operation.deadline.hard || operation.deadline.at > run_.now())
    operation.deadline = {run_.now(), true};
  run_.note(*operation.actor, "expire", operation.name());
  (void)operation.actor->call([&](Worker& worker) { return worker.expire(operation.request); });
}

void RequestTracker::cancel_any(Actor& actor) {
  Random& random = run_.random();
  if (operations_.empty()) return;
  // Cancelling a completed request must not affect a newer request that reuses its slot.
  if (Operation& old = random.pick(operations_); old.actor == &actor && !old.pending()) {
    (void)actor.worker().cancel(old.request);
  }
  // Prefer recent operations, which are likeliest to be in the middle of a protocol.
  for (std::size_t index = pending_.size(); index-- > 0;) {
    if (pending_[index]->actor == &actor && random.chance(0.5)) return cancel(*pending_[index]);
  }
}

void RequestTracker::take_completions(Actor& actor) {
  std::array<QueuedCompletion, 2> room;
  while (const std::size_t count = actor.worker().take_completions(room)) {
    for (const auto& [number, outcome] : std::span(room).first(count)) {
      if (number == 0 || number > operations_.size())
        return run_.fail(fmt::format("{} got a user word that it never gave", actor.name()));
      Operation& operation = operations_[number - 1];
      run_.check(operation.is_queued && operation.actor == &actor, operation,
                 "came out of a completion queue that it was not given to");
      end(operation, outcome);
      check_is_gone(operation);
    }
  }
}

void RequestTracker::check_is_gone(const Operation& operation) {
  run_.check(
      !operation.request.pending() ||
          operation.actor->worker().test(operation.request).status == Status::invalid_argument,
      operation, "can be collected twice");
}

void RequestTracker::poll(Actor& actor) {
  take_completions(actor);
  for (std::size_t index = 0; index < pending_.size();) {
    Operation& operation = *pending_[index++];
    if (operation.actor != &actor || !operation.polled) continue;
    const Completion outcome =
        operation.is_queued ? Completion{} : actor.worker().test(operation.request);
    if (outcome.status == Status::pending) {
      check_not_late(operation);
      continue;
    }
    end(operation, outcome);
    --index;
    check_is_gone(operation);
  }
}

void RequestTracker::end_unreported(Actor& actor) {
  for (Operation* operation : std::vector(pending_)) {
    if (operation->actor != &actor) continue;
    run_.check(operation->polled, *operation, "was not reported when its worker was destroyed");
    operation->unreported = true;
    end(*operation, {Status::outcome_unknown, Status::aborted});
  }
}

void RequestTracker::check_waiting() {
  for (const Operation* operation : pending_) {
    check_not_late(*operation);
    const EndpointRecord* ep = operation->dest.ep;
    run_.check(ep == nullptr || ep->remote_actor == nullptr || ep->remote_actor->alive(),
               *operation, "still waits for a peer that has died");
  }
}

void RequestTracker::check_all_ended() {
  for (const Operation* operation : pending_) run_.check(false, *operation, "never ends");
}

void RequestTracker::allow_hard_deadline_errors() {
  for (std::size_t index = verified_; index < operations_.size(); ++index) {
    const Operation& operation = operations_[index];
    if (operation.stopping == Stopping::at_once) continue;
    if (operation.deadline.hard && operation.deadline.at <= operation.ended_at) {
      run_.allowed().aborted(operation.actor->host(), operation.dest.remote_host(),
                             operation.deadline.at);
    }
  }
}

bool RequestTracker::is_explained(const Operation& operation) const {
  const Completion& outcome = operation.outcome;
  const EndpointRecord* ep = operation.dest.ep;
  const auto is_allowed = [&](Status status) {
    return run_.allowed().allows(operation.actor->host(), operation.dest.remote_host(), status,
                                 operation.ended_at);
  };
  // A peer that leaves after its CLOSE may also cut off the notification of a batch.
  const bool was_stopped = operation.stopping == Stopping::midway &&
                           (outcome.cause == Status::cancelled ||
                            outcome.cause == Status::timed_out || outcome.cause == Status::closed);
  switch (was_stopped ? outcome.cause : outcome.status) {
    // These statuses depend on the remote side, so the operation's workload checks them.
    case Status::ok:
    case Status::truncated:
    case Status::declined:
    case Status::no_handler:
      return true;
    case Status::cancelled:
      return operation.cancelled_tick != 0 && operation.cancelled_tick < operation.ended_tick;
    case Status::timed_out:
      return operation.deadline.at <= operation.ended_at || is_allowed(Status::timed_out);
    case Status::closed:  // also if the endpoint has been released
      return is_allowed(Status::closed) || (ep != nullptr && ep->ended_at != never);
    case Status::outcome_unknown:
      return outcome.cause != Status::closed && is_allowed(outcome.cause);
    default:
      return is_allowed(outcome.status);
  }
}

void RequestTracker::verify() {
  for (; verified_ < operations_.size(); ++verified_) {
    const Operation& operation = operations_[verified_];
    const Completion& outcome = operation.outcome;
    run_.check(operation.buffer.still_poisoned(), operation, "wrote to its buffer after it ended");
    run_.check(operation.buffer.was_packed_rightly(), operation,
               "called its packer or unpacker out of order, or after it ended");
    run_.check(outcome.status == Status::outcome_unknown || outcome.cause == outcome.status,
               operation, "has a cause that differs from its status");
    if (!operation.is_error_expected && !is_explained(operation)) {
      run_.fail(fmt::format("{} ended with {} ({}), which nothing explains", operation.name(),
                            to_string(outcome.status), to_string(outcome.cause)));
    }
  }
}

}  // namespace keel::detail::sim
