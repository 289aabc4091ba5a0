// Carries out what the budget pool decides.
#include "core/credits.hpp"

#include <algorithm>

#include "core/lifecycle.hpp"
#include "core/output.hpp"

namespace keel::detail {
namespace {

void recall_from_idle_peers(void* owner) {
  Engine& engine = *static_cast<Engine*>(owner);
  engine.connections.for_each([&](Connection& connection) {
    if (connection.state != Link::State::open || !connection.account.has_been_idle()) return;
    if (const auto kept_bytes = engine.budgets.recall(connection.account)) {
      send_control(connection, {.type = PacketType::recall, .bytes = *kept_bytes});
    }
  });
}

}  // namespace

void send_credit(Connection& connection) {
  if (!Link::expects_messages(connection.state)) return;
  const std::uint64_t bytes = connection.account.grant();
  if (bytes > 0) send_control(connection, {.type = PacketType::credit, .bytes = bytes});
}

void send_active_credit(Connection& connection) {
  connection.actives_until_credit = active_credit_count;
  send_control(connection, {.type = PacketType::active_credit});
}

void enlarge_budget(Connection& connection, std::uint64_t wanted_bytes) {
  connection.engine.budgets.enlarge(connection.account, wanted_bytes);
  recall_credit_if_short(connection.engine);
  send_credit(connection);
}

void recall_credit_if_short(Engine& engine) noexcept {
  constexpr std::chrono::milliseconds idle_time{100};
  if (!engine.budgets.is_short() || engine.recall_timer.running()) return;
  engine.connections.for_each([](Connection& connection) { connection.account.watch(); });
  engine.recall_timer.start(engine.platform.timers(), after(engine.platform.now(), idle_time),
                            &engine, recall_from_idle_peers);
}

void on_credit(Connection& connection, std::uint64_t bytes) {
  if (bytes > UINT64_MAX - connection.budget_bytes) {
    return fail_protocol(connection, "a credit that overflows");
  }
  connection.budget_bytes += bytes;
}

void on_active_credit(Connection& connection) {
  if (connection.active_room > active_window - active_credit_count) {
    return fail_protocol(connection, "an ACTIVE_CREDIT for messages that were not sent");
  }
  connection.active_room += active_credit_count;
  if (!connection.sends.empty()) connection.engine.schedule(connection);
}

// An endpoint that is closing is about to give all its credit back anyway.
void on_recall(Connection& connection, std::uint64_t kept_bytes) {
  if (connection.state != Link::State::open) return;
  const std::uint64_t bytes =
      connection.budget_bytes - std::min(connection.budget_bytes, kept_bytes);
  connection.budget_bytes -= bytes;
  send_control(connection, {.type = PacketType::credit_return, .bytes = bytes});
}

void on_credit_return(Connection& connection, std::uint64_t bytes) {
  if (!connection.engine.budgets.return_credit(connection.account, bytes)) {
    return fail_protocol(connection, "a CREDIT_RETURN with no RECALL, or for more than its credit");
  }
  send_credit(connection);
}

}  // namespace keel::detail
