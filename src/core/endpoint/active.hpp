// The receiver's side of active messages.
#pragma once

#include "core/api/worker_impl.hpp"

namespace keel::detail {

/// Runs the message's handler. For an eager one `rts` has only the head and the length.
void on_active(EndpointImpl& endpoint, const Rts& rts, ConstBytes header, ConstBytes payload);

Result<Claim> keep(WorkerImpl& worker, const ActiveMessage& message);

}  // namespace keel::detail
