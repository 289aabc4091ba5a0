// Cancels and deadlines, for every kind of request.
#pragma once

#include "core/progress/request.hpp"

namespace keel::detail {

void start_deadline_timer(RequestImpl& operation, const Deadline& deadline);

inline void start_deadline(RequestImpl& operation, const Deadline& deadline) {
  if (deadline.at != TimePoint::max()) start_deadline_timer(operation, deadline);
}

Status cancel(WorkerImpl& worker, Request request);

}  // namespace keel::detail
