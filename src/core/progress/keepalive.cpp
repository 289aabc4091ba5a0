// Pings a peer that has gone silent, and fails it if it stays so for the whole timeout.
#include "core/progress/keepalive.hpp"

#include "base/error.hpp"
#include "core/api/worker_impl.hpp"
#include "core/endpoint/channel.hpp"
#include "core/endpoint/lifecycle.hpp"

namespace keel::detail {
namespace {

// Silence is counted in ticks, not in time, so that this worker's own absence is one tick at most.
constexpr int ticks_per_timeout = 8;
constexpr int ping_tick = 2;

void check(EndpointImpl& endpoint) {
  const int ticks = ++endpoint.silent_ticks;
  if (ticks == ping_tick && endpoint.lane && endpoint.state != Link::State::acknowledged) {
    send_control(endpoint, {.type = PacketType::ping});
  }
  if (ticks < ping_tick + ticks_per_timeout) return;
  const std::chrono::duration<double> timeout = endpoint.worker.config.progress_timeout;
  end_endpoint(endpoint, make_error(Status::peer_failed,
                                    "the peer has made no progress for {}s (the setting "
                                    "progress_timeout, KEEL_PROGRESS_TIMEOUT)",
                                    timeout.count()));
}

void on_tick(void* owner) {
  WorkerImpl& worker = *static_cast<WorkerImpl*>(owner);
  bool any_is_live = false;
  worker.endpoints.for_each([&](EndpointImpl& endpoint) {
    if (!endpoint.has_ended()) check(endpoint);
    any_is_live |= !endpoint.has_ended();
  });
  if (any_is_live) start_keepalive(worker);
}

}  // namespace

void start_keepalive(WorkerImpl& worker) {
  const Duration timeout = worker.config.progress_timeout;
  if (timeout == Duration::zero() || worker.watchdog.running()) return;
  worker.watchdog.start(worker.platform.timers(),
                        after(worker.platform.now(), timeout / ticks_per_timeout), &worker,
                        on_tick);
}

}  // namespace keel::detail
