// Flush and fence. A caller's flush waits for one flush request on each endpoint concerned. Those
// are the worker's own, so the flush can be withdrawn at any time and no error is lost.
#pragma once

#include "core/engine.hpp"

namespace keel::detail {

/// `connection` is null for all.
Request post_flush(Engine& engine, Connection* connection, const Deadline& deadline);
void post_fence(Engine& engine, Connection* connection);

/// All before the flush request has taken effect, or has failed.
void finish_flush_request(Operation& request);
void withdraw_flush(Operation& flush);

}  // namespace keel::detail
