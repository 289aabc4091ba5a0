// Puts, gets and atomics that an RDMA device carries out, with no help from the target's program.
#pragma once

#include "core/api/worker_impl.hpp"
#include "core/endpoint/rma_link.hpp"

namespace keel::detail {

/// The short way, for a small put that nothing need wait for. If false, nothing has happened.
[[nodiscard]] bool try_write_at_once(RmaInitiator& initiator, const KeyFields& key,
                                     std::uint64_t offset, ConstBytes data);

[[nodiscard]] bool may_go_by_device(const RmaInitiator& initiator, RequestImpl& operation);
/// Takes the front of the queue. False if it has to wait for an earlier transfer.
[[nodiscard]] bool try_start_transfer(RmaInitiator& initiator, RequestImpl& operation);
/// Has the device show that its writes have taken effect. The endpoint gets a turn when it has.
void confirm_writes(RmaInitiator& initiator);

/// `operation` is null for the transfers that are no request's.
void on_rma_transfer(RmaInitiator& initiator, RequestImpl* operation, std::uint64_t id,
                     bool is_done);
/// Sends the signals of the puts whose data has landed.
void send_signals(RmaInitiator& initiator);

}  // namespace keel::detail
