// How the accesses of one endpoint have ended. The first error is kept for the next flush.
#pragma once

#include "rma/flusher.hpp"

namespace keel::detail {

template <class Sink>
class RmaOutcomes {
 public:
  RmaOutcomes(Runtime& runtime, Sink& sink) noexcept : runtime_(runtime), sink_(sink) {}

  [[nodiscard]] bool has_failed() const noexcept {
    return sink_.has_ended() && sink_.error().status != Status::closed;
  }
  [[nodiscard]] FirstError with_cause(Status status) const noexcept {
    if (status != Status::outcome_unknown) return {status};
    // A mapped put learns of the peer's close before its endpoint does.
    return {status, sink_.has_ended() ? sink_.error().status : Status::peer_failed};
  }

  /// A cancel is what the caller wanted, and is no error.
  void note(const FirstError& outcome) noexcept {
    if (outcome.status != Status::ok && outcome.status != Status::cancelled)
      first_error_.note(outcome);
  }
  void note(Status status) noexcept { note(with_cause(status)); }
  /// Ends an operation inside its call.
  Request conclude(Status status) noexcept {
    return status == Status::ok ? Request(status) : conclude_with_error(status);
  }

  [[nodiscard]] const FirstError& first_error() const noexcept { return first_error_; }
  /// What a flush of this endpoint has to report. A failed endpoint reports its failure each time.
  [[nodiscard]] FirstError take_error() noexcept {
    if (has_failed()) first_error_.note({sink_.error().status});
    return std::exchange(first_error_, {});
  }
  /// `older` is of the endpoint that this one replaces.
  void inherit(RmaOutcomes& older, bool does_older_keep_it) noexcept {
    first_error_.note(does_older_keep_it ? older.first_error_
                                         : std::exchange(older.first_error_, {}));
  }

 private:
  [[gnu::noinline]] Request conclude_with_error(Status status) noexcept {
    const FirstError outcome = with_cause(status);
    note(outcome);
    RequestImpl* request = status == outcome.cause ? nullptr : runtime_.requests.create(nullptr);
    if (request == nullptr) return Request(status);
    runtime_.requests.complete(*request, {status, outcome.cause});
    return request->handle();
  }

  Runtime& runtime_;
  Sink& sink_;
  FirstError first_error_;
};

}  // namespace keel::detail
