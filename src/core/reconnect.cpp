// Holds a newer endpoint back behind an older one, and ends those that the peer has given up.
#include "core/reconnect.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "core/admission.hpp"
#include "core/dialer.hpp"
#include "core/engine.hpp"
#include "core/lifecycle.hpp"
#include "core/rma_link.hpp"

namespace keel::detail {
namespace {

// On a working path, the peer's close arrives after its data. On a dead path nothing arrives, so
// the endpoint fails after four silent ticks. Each tick follows a poll, so that this worker's own
// absence loses nothing that has arrived.
constexpr int drain_ticks = 4;
constexpr Duration longest_drain_tick = std::chrono::milliseconds(250);

void on_drain_tick(void* owner);

void start_drain_tick(Connection& connection) noexcept {
  Engine& engine = connection.engine;
  const Duration share = engine.config.peer_timeout / drain_ticks;
  // We have sent CLOSE_ACK, so the peer's may still be in flight: wait the whole `peer_timeout`.
  const Duration tick = connection.state == Link::State::acknowledged
                            ? share
                            : std::min(share / 4, longest_drain_tick);
  connection.given_up_timer.start(engine.platform.timers(), after(engine.platform.now(), tick),
                                  &connection, on_drain_tick);
}

void on_drain_tick(void* owner) {
  Connection& connection = *static_cast<Connection*>(owner);
  if (++connection.silent_ticks < drain_ticks) return start_drain_tick(connection);
  on_lane_failure(connection,
                  make_error(Status::peer_failed, "the peer has given it up and connected anew"));
}

}  // namespace

// Each endpoint has opened only after the one before had stopped, so the newest tells.
bool has_delivering_endpoint(const Remote& remote) noexcept {
  return !remote.opened.empty() && Link::expects_messages(remote.opened.back().state);
}

bool has_accesses_about_to_fail(const Remote& remote) noexcept {
  const Connection* current = remote.current;
  return current != nullptr && current->given_up_timer.running() && remote.entry_count > 0 &&
         current->hold != Hold::released && current->initiator && !current->initiator->is_settled();
}

KeptEpochs kept_epochs(const Remote* remote) noexcept {
  if (remote == nullptr || remote->opened.empty()) return {};
  return {remote->opened.front().epoch, remote->opened.back().epoch};
}

void drain_and_end(Connection& connection) noexcept {
  if (connection.given_up_timer.running()) return;
  connection.silent_ticks = 0;
  start_drain_tick(connection);
}

void fail_endpoints_peer_dropped(Remote& remote, const KeptEpochs& kept) noexcept {
  auto& opened = remote.opened;
  for (auto next = opened.begin(); next != opened.end() && next->peer_epoch < kept.oldest; ++next) {
    drain_and_end(*next);
  }
  const auto is_later = [&](const Connection& each) {
    return kept.newest == 0 || each.peer_epoch > kept.newest;
  };
  for (auto next = opened.rbegin(); next != opened.rend() && is_later(*next); ++next) {
    drain_and_end(*next);
  }
}

void open_as_newest(Connection& connection, std::unique_ptr<Lane> lane, std::uint64_t peer_epoch,
                    std::uint64_t budget_bytes) noexcept {
  if (connection.remote != nullptr) connection.remote->opened.push_back(connection);
  open_connection(connection, std::move(lane), peer_epoch, budget_bytes);
}

void on_input_ended(Connection& connection) noexcept {
  if (connection.has_ended()) {
    connection.given_up_timer.stop();
    unlist<Remote>(connection);
  }
  Remote* remote = connection.remote;
  if (remote == nullptr) return;
  if (!remote->dialing.empty()) remote->dialing.front().resume();
  connection.engine.admission->resume_parked(remote->incarnation);
}

}  // namespace keel::detail
