// The order of the successive endpoints between two workers that know each other by address.
//
// A worker neither asks for a new endpoint nor accepts one while an older one with that peer can
// still deliver messages, so a later message never overtakes an earlier one. The older one stops
// delivering when the peer's CLOSE comes, which waits for no receive, or when it ends. One side may
// not have noticed that its lane is dead, so each side says in the handshake which older endpoints
// it still has.
#pragma once

#include "core/wireup/worker_endpoint.hpp"

namespace keel::detail {

/// Whether an endpoint with that worker is open and may deliver more messages. An endpoint opens
/// only after its predecessor has stopped delivering, so only the newest can.
[[nodiscard]] inline bool has_delivering_endpoint(const RemoteWorker& remote) noexcept {
  return !remote.opened.empty() && Link::expects_messages(remote.opened.back().link_state());
}

/// Whether the peer has ended its current endpoint, which has a `Peer` and unconfirmed puts or
/// atomics. A newer one must wait for its end, or a flush of that `Peer` would say `ok` meanwhile.
[[nodiscard]] inline bool has_accesses_about_to_fail(const RemoteWorker& remote) noexcept {
  WorkerEndpoint* current = remote.current;
  return current != nullptr && current->is_given_up() && remote.entry_count > 0 &&
         !current->is_released() && current->protocols().initiator &&
         !current->protocols().initiator->is_settled();
}

/// The range of this side's endpoints with that worker, for a REQUEST or an ACCEPT.
[[nodiscard]] inline KeptEpochs kept_epochs(const RemoteWorker* remote) noexcept {
  if (remote == nullptr || remote->opened.empty()) return {};
  return {remote->opened.front().epoch(), remote->opened.back().epoch()};
}

/// Drains and ends each endpoint with `remote` that is not among those that the peer has `kept`.
inline void fail_endpoints_peer_dropped(RemoteWorker& remote, const KeptEpochs& kept) noexcept {
  auto& opened = remote.opened;
  for (auto next = opened.begin(); next != opened.end() && next->peer_epoch() < kept.oldest;
       ++next) {
    next->drain_and_end();
  }
  for (auto next = opened.rbegin();
       next != opened.rend() && (kept.newest == 0 || next->peer_epoch() > kept.newest); ++next) {
    next->drain_and_end();
  }
}

}  // namespace keel::detail
