// Holds a newer endpoint back behind an older one, and ends those that the peer has given up.
#include "core/wireup/reconnect.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "core/api/worker_impl.hpp"
#include "core/endpoint/lifecycle.hpp"
#include "core/endpoint/rma_link.hpp"
#include "core/wireup/acceptor.hpp"
#include "core/wireup/connector.hpp"

namespace keel::detail {
namespace {

// On a working path, the peer's close arrives after its data. On a dead path nothing arrives, so
// the endpoint fails after four silent ticks. Each tick follows a poll, so that a worker which
// seldom calls `progress` loses nothing that has arrived.
constexpr int drain_ticks = 4;
constexpr Duration longest_drain_tick = std::chrono::milliseconds(250);

void on_drain_tick(void* owner);

void start_drain_tick(EndpointImpl& endpoint) noexcept {
  WorkerImpl& worker = endpoint.worker;
  const Duration share = worker.config.peer_timeout / drain_ticks;
  // We have sent CLOSE_ACK, so the peer's may still be in flight: wait the whole `peer_timeout`.
  const Duration tick =
      endpoint.state == Link::State::acknowledged ? share : std::min(share / 4, longest_drain_tick);
  endpoint.given_up_timer.start(worker.platform.timers(), after(worker.platform.now(), tick),
                                &endpoint, on_drain_tick);
}

void on_drain_tick(void* owner) {
  EndpointImpl& endpoint = *static_cast<EndpointImpl*>(owner);
  if (++endpoint.silent_ticks < drain_ticks) return start_drain_tick(endpoint);
  on_lane_failure(endpoint,
                  make_error(Status::peer_failed, "the peer has given it up and connected anew"));
}

}  // namespace

// An endpoint opens only after its predecessor has stopped delivering, so only the newest can.
bool has_delivering_endpoint(const RemoteWorker& remote) noexcept {
  return !remote.opened.empty() && Link::expects_messages(remote.opened.back().state);
}

bool has_accesses_about_to_fail(const RemoteWorker& remote) noexcept {
  const EndpointImpl* current = remote.current;
  return current != nullptr && current->given_up_timer.running() && remote.entry_count > 0 &&
         current->hold != Hold::released && current->initiator && !current->initiator->is_settled();
}

KeptEpochs kept_epochs(const RemoteWorker* remote) noexcept {
  if (remote == nullptr || remote->opened.empty()) return {};
  return {remote->opened.front().epoch, remote->opened.back().epoch};
}

void drain_and_end(EndpointImpl& endpoint) noexcept {
  if (endpoint.given_up_timer.running()) return;
  endpoint.silent_ticks = 0;
  start_drain_tick(endpoint);
}

void fail_endpoints_peer_dropped(RemoteWorker& remote, const KeptEpochs& kept) noexcept {
  auto& opened = remote.opened;
  for (auto next = opened.begin(); next != opened.end() && next->peer_epoch < kept.oldest; ++next) {
    drain_and_end(*next);
  }
  const auto is_later = [&](const EndpointImpl& each) {
    return kept.newest == 0 || each.peer_epoch > kept.newest;
  };
  for (auto next = opened.rbegin(); next != opened.rend() && is_later(*next); ++next) {
    drain_and_end(*next);
  }
}

void open_as_newest(EndpointImpl& endpoint, std::unique_ptr<Lane> lane, std::uint64_t peer_epoch,
                    std::uint64_t budget_bytes) noexcept {
  if (endpoint.remote != nullptr) endpoint.remote->opened.push_back(endpoint);
  open_endpoint(endpoint, std::move(lane), peer_epoch, budget_bytes);
}

void on_input_ended(EndpointImpl& endpoint) noexcept {
  if (endpoint.has_ended()) {
    endpoint.given_up_timer.stop();
    unlist<RemoteWorker>(endpoint);
  }
  RemoteWorker* remote = endpoint.remote;
  if (remote == nullptr) return;
  if (!remote->connecting.empty()) remote->connecting.front().resume();
  endpoint.worker.acceptor->resume_parked(remote->incarnation);
}

}  // namespace keel::detail
