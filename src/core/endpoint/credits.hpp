// The packets of flow control: granting credit for eager messages, and taking it back.
#pragma once

#include <cstdint>

#include "core/api/worker_impl.hpp"

namespace keel::detail {

[[gnu::noinline]] void send_credit(EndpointImpl& endpoint);

[[gnu::noinline]] void send_active_credit(EndpointImpl& endpoint);

/// Gives a message's cost back to its sender.
inline void release_budget(EndpointImpl& endpoint, std::uint64_t cost_bytes) {
  endpoint.worker.budgets.release(endpoint.account, cost_bytes);
  if (endpoint.account.grant_is_due()) [[unlikely]]
    send_credit(endpoint);
}

/// The peer has sent an RTS because it lacked that much credit.
void enlarge_budget(EndpointImpl& endpoint, std::uint64_t wanted_bytes);
/// If the pool is short, finds the peers that stay idle for a while, and asks for their credit.
void recall_credit_if_short(WorkerImpl& worker) noexcept;

/// Counts an eager active message that has arrived.
inline void count_active(EndpointImpl& endpoint) {
  if (--endpoint.actives_until_credit == 0) [[unlikely]]
    send_active_credit(endpoint);
}

void on_credit(EndpointImpl& endpoint, std::uint64_t bytes);
void on_active_credit(EndpointImpl& endpoint);
void on_recall(EndpointImpl& endpoint, std::uint64_t kept_bytes);
void on_credit_return(EndpointImpl& endpoint, std::uint64_t bytes);

}  // namespace keel::detail
