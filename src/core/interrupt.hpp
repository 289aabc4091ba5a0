// Cancels and deadlines, for every kind of request.
#pragma once

#include "core/operation.hpp"

namespace keel::detail {

void start_deadline_timer(Operation& operation, const Deadline& deadline);

inline void start_deadline(Operation& operation, const Deadline& deadline) {
  if (deadline.at != TimePoint::max()) start_deadline_timer(operation, deadline);
}

Status cancel(Engine& engine, Request request);

}  // namespace keel::detail
