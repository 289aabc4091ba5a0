// What a worker waits for, on demand and when a request has been pending for too long.
#pragma once

#include "core/api/worker_impl.hpp"

namespace keel::detail {

/// Does nothing unless the setting `hang_report` is on.
void start_hang_report(WorkerImpl& worker);

}  // namespace keel::detail
