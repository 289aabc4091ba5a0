// Small helpers around the calls of a worker.
#pragma once

#include "keel/worker.hpp"

namespace keel::ofi {

/// Whether the call that has returned `request` has failed.
[[nodiscard]] inline bool is_refused(Request request) {
  return !request.pending() && request.status() != Status::ok;
}

/// For a request whose outcome nobody needs, so that the worker still frees it.
inline void abandon(Worker& worker, Request request) {
  if (request.pending()) worker.on_complete(request, [](const Completion& /*completion*/) {});
}

/// Like `Worker::on_complete`. That needs memory for a request that has ended in its call, so if
/// there is none, `handler` runs at once.
template <class Handler>
void when_complete(Worker& worker, Request request, const Handler& handler) {
  if (worker.on_complete(request, handler) == Status::limit_reached) handler({request.status()});
}

/// For a probe that has failed. A probe goes on telling of messages that an earlier connection may
/// have lost, until a receive or a claim has had that error.
inline void acknowledge_loss(Worker& worker, const Match& match) { (void)worker.claim(match); }

}  // namespace keel::ofi
