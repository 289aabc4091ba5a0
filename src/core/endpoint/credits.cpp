// Carries out what the budget pool decides.
#include "core/endpoint/credits.hpp"

#include <algorithm>

#include "core/endpoint/channel.hpp"
#include "core/endpoint/lifecycle.hpp"

namespace keel::detail {
namespace {

void recall_from_idle_peers(void* owner) {
  WorkerImpl& worker = *static_cast<WorkerImpl*>(owner);
  worker.endpoints.for_each([&](EndpointImpl& endpoint) {
    if (endpoint.state != Link::State::open || !endpoint.account.has_been_idle()) return;
    if (const auto kept_bytes = worker.budgets.recall(endpoint.account)) {
      send_control(endpoint, {.type = PacketType::recall, .bytes = *kept_bytes});
    }
  });
}

}  // namespace

void send_credit(EndpointImpl& endpoint) {
  if (!Link::expects_messages(endpoint.state)) return;
  const std::uint64_t bytes = endpoint.account.grant();
  if (bytes > 0) send_control(endpoint, {.type = PacketType::credit, .bytes = bytes});
}

void send_active_credit(EndpointImpl& endpoint) {
  endpoint.actives_until_credit = active_credit_count;
  send_control(endpoint, {.type = PacketType::active_credit});
}

void enlarge_budget(EndpointImpl& endpoint, std::uint64_t wanted_bytes) {
  endpoint.worker.budgets.enlarge(endpoint.account, wanted_bytes);
  recall_credit_if_short(endpoint.worker);
  send_credit(endpoint);
}

void recall_credit_if_short(WorkerImpl& worker) noexcept {
  constexpr std::chrono::milliseconds idle_time{100};
  if (!worker.budgets.is_short() || worker.recall_timer.running()) return;
  worker.endpoints.for_each([](EndpointImpl& endpoint) { endpoint.account.watch(); });
  worker.recall_timer.start(worker.platform.timers(), after(worker.platform.now(), idle_time),
                            &worker, recall_from_idle_peers);
}

void on_credit(EndpointImpl& endpoint, std::uint64_t bytes) {
  if (bytes > UINT64_MAX - endpoint.budget_bytes) {
    return fail_protocol(endpoint, "a credit that overflows");
  }
  endpoint.budget_bytes += bytes;
}

void on_active_credit(EndpointImpl& endpoint) {
  if (endpoint.active_room > active_window - active_credit_count) {
    return fail_protocol(endpoint, "an ACTIVE_CREDIT for messages that were not sent");
  }
  endpoint.active_room += active_credit_count;
  if (!endpoint.sends.empty()) endpoint.worker.schedule(endpoint);
}

// An endpoint that is closing is about to give all its credit back anyway.
void on_recall(EndpointImpl& endpoint, std::uint64_t kept_bytes) {
  if (endpoint.state != Link::State::open) return;
  const std::uint64_t bytes = endpoint.budget_bytes - std::min(endpoint.budget_bytes, kept_bytes);
  endpoint.budget_bytes -= bytes;
  send_control(endpoint, {.type = PacketType::credit_return, .bytes = bytes});
}

void on_credit_return(EndpointImpl& endpoint, std::uint64_t bytes) {
  if (!endpoint.worker.budgets.return_credit(endpoint.account, bytes)) {
    return fail_protocol(endpoint, "a CREDIT_RETURN with no RECALL, or for more than its credit");
  }
  send_credit(endpoint);
}

}  // namespace keel::detail
