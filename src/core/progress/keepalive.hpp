// The opt-in progress timeout, which catches a peer that lives but is hung or stopped.
#pragma once

namespace keel::detail {

class WorkerImpl;

/// Does nothing if the timeout is off. The watchdog stops by itself when no endpoint is left.
void start_keepalive(WorkerImpl& worker);

}  // namespace keel::detail
