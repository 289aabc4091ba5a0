// Keeps what each traced request was posted with, so that its last event is whole.
#include "proto/tracing.hpp"

#include "proto/runtime.hpp"

namespace keel::detail {

void Tracing::on_posted(Request handle, Target target, TraceEvent event) noexcept {
  event.target = target;
  event.request = handle;
  event.posted_at = event.time = runtime_.now();
  event.outcome = runtime_.requests.start_tracing(handle);
  // A tracer never sees a start whose end it would miss.
  if (event.outcome.status == Status::pending &&
      !try_allocating([&] { pending_.emplace(RequestId{handle.id()}, event); })) {
    ++runtime_.counters.traces_dropped;
    return;
  }
  report(event);
}

void Tracing::on_ended(RequestId id, const Completion& outcome) noexcept {
  const auto entry = pending_.extract(id);
  if (!entry) return;
  entry.mapped().time = runtime_.now();
  entry.mapped().outcome = outcome;
  report(entry.mapped());
}

// The worker may be in the middle of a step, just as when a packer runs.
void Tracing::report(const TraceEvent& event) noexcept {
  runtime_.set_refuses_calls(true);
  runtime_.call_user([&] { tracer_(event); });
  runtime_.set_refuses_calls(false);
}

}  // namespace keel::detail
