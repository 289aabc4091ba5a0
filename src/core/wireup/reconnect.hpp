// The order of the successive endpoints between two workers that know each other by address.
//
// A worker neither asks for a new endpoint nor accepts one while an older one with that peer can
// still deliver messages, so a later message never overtakes an earlier one. The older one stops
// delivering when the peer's CLOSE comes, which waits for no receive, or when it ends. One side may
// not have noticed that its lane is dead, so each side says in the handshake which older endpoints
// it still has.
#pragma once

#include <cstdint>
#include <memory>

#include "proto/wire/packets.hpp"

namespace keel::detail {

class Lane;
struct EndpointImpl;
struct RemoteWorker;

/// Whether an endpoint with that worker is open and may deliver more messages.
[[nodiscard]] bool has_delivering_endpoint(const RemoteWorker& remote) noexcept;
/// Whether the peer has ended its current endpoint, which has a `Peer` and unconfirmed puts or
/// atomics. A newer one must wait for its end, or else a flush of that `Peer` would say `ok`
/// meanwhile.
[[nodiscard]] bool has_accesses_about_to_fail(const RemoteWorker& remote) noexcept;
/// The range of this side's endpoints with that worker, for a REQUEST or an ACCEPT.
[[nodiscard]] KeptEpochs kept_epochs(const RemoteWorker* remote) noexcept;

/// The peer has ended this endpoint. It delivers what has arrived, and fails once it is silent.
void drain_and_end(EndpointImpl& endpoint) noexcept;
/// Calls `drain_and_end` for each endpoint with `remote` that is not among those that the peer has
/// `kept`.
void fail_endpoints_peer_dropped(RemoteWorker& remote, const KeptEpochs& kept) noexcept;

/// `open_endpoint`, which also makes the endpoint the newest with its worker, if it has one.
void open_as_newest(EndpointImpl& endpoint, std::unique_ptr<Lane> lane, std::uint64_t peer_epoch,
                    std::uint64_t budget_bytes) noexcept;
/// The endpoint can deliver no more messages: the peer's CLOSE has come, or it has ended.
void on_input_ended(EndpointImpl& endpoint) noexcept;

}  // namespace keel::detail
