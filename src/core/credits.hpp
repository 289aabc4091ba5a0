// The packets of flow control: granting credit for eager messages, and taking it back.
#pragma once

#include <cstdint>

#include "core/engine.hpp"

namespace keel::detail {

[[gnu::noinline]] void send_credit(Connection& connection);

[[gnu::noinline]] void send_active_credit(Connection& connection);

/// Gives a message's cost back to its sender.
inline void release_budget(Connection& connection, std::uint64_t cost_bytes) {
  connection.engine.budgets.release(connection.account, cost_bytes);
  if (connection.account.grant_is_due()) [[unlikely]]
    send_credit(connection);
}

/// The peer has sent an RTS because it lacked that much credit.
void enlarge_budget(Connection& connection, std::uint64_t wanted_bytes);
/// If the pool is short, finds the peers that stay idle for a while, and asks for their credit.
void recall_credit_if_short(Engine& engine) noexcept;

/// Counts an eager active message that has arrived.
inline void count_active(Connection& connection) {
  if (--connection.actives_until_credit == 0) [[unlikely]]
    send_active_credit(connection);
}

void on_credit(Connection& connection, std::uint64_t bytes);
void on_active_credit(Connection& connection);
void on_recall(Connection& connection, std::uint64_t kept_bytes);
void on_credit_return(Connection& connection, std::uint64_t bytes);

}  // namespace keel::detail
