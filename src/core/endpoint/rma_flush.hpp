// Flush and fence. A caller's flush waits for one flush request on each endpoint concerned. Those
// are the worker's own, so the flush can be withdrawn at any time and no error is lost.
#pragma once

#include "core/api/worker_impl.hpp"

namespace keel::detail {

/// `endpoint` is null for all.
Request post_flush(WorkerImpl& worker, EndpointImpl* endpoint, const Deadline& deadline);
void post_fence(WorkerImpl& worker, EndpointImpl* endpoint);

/// All before the flush request has taken effect, or has failed.
void finish_flush_request(RequestImpl& request);
void withdraw_flush(RequestImpl& flush);

}  // namespace keel::detail
