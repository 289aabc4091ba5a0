// Small helpers around the calls of a worker.
#pragma once

#include "keel/worker.hpp"

namespace keel::ofi {

/// Whether the call that has returned `request` has failed.
[[nodiscard]] inline bool is_refused(Request request) {
  return !request.pending() && request.status() != Status::ok;
}

/// Lets the worker free a request whose outcome nobody needs.
inline void free_request(Worker& worker, Request request) {
  if (request.pending()) worker.on_complete(request, [](const Completion& /*completion*/) {});
}

/// Like `Worker::on_complete`. That needs memory for a request that has ended in its call, so if
/// there is none, `handler` runs at once.
template <class Handler>
void when_complete(Worker& worker, Request request, const Handler& handler) {
  if (worker.on_complete(request, handler) == Status::limit_reached) handler({request.status()});
}

/// Clears the error after a failed probe. A probe keeps reporting that an earlier connection may
/// have lost messages, until a receive or a claim has consumed that error.
inline void acknowledge_loss(Worker& worker, const Match& match) { (void)worker.claim(match); }

}  // namespace keel::ofi
