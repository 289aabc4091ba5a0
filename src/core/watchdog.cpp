// Pings a peer that has gone silent, and fails it if it stays so for the whole timeout.
#include "core/watchdog.hpp"

#include "base/error.hpp"
#include "core/engine.hpp"
#include "core/lifecycle.hpp"
#include "core/output.hpp"

namespace keel::detail {
namespace {

// Silence is counted in ticks, not in time, so that this worker's own absence is one tick at most.
constexpr int ticks_per_timeout = 8;
constexpr int ping_tick = 2;

void check(Connection& connection) {
  const int ticks = ++connection.silent_ticks;
  if (ticks == ping_tick && connection.lane && connection.state != Link::State::acknowledged) {
    send_control(connection, {.type = PacketType::ping});
  }
  if (ticks < ping_tick + ticks_per_timeout) return;
  const std::chrono::duration<double> timeout = connection.engine.config.progress_timeout;
  end_connection(connection, make_error(Status::peer_failed,
                                        "the peer has made no progress for {}s (the setting "
                                        "progress_timeout, KEEL_PROGRESS_TIMEOUT)",
                                        timeout.count()));
}

void on_tick(void* owner) {
  Engine& engine = *static_cast<Engine*>(owner);
  bool any_is_live = false;
  engine.connections.for_each([&](Connection& connection) {
    if (!connection.has_ended()) check(connection);
    any_is_live |= !connection.has_ended();
  });
  if (any_is_live) start_watchdog(engine);
}

}  // namespace

void start_watchdog(Engine& engine) {
  const Duration timeout = engine.config.progress_timeout;
  if (timeout == Duration::zero() || engine.watchdog.running()) return;
  engine.watchdog.start(engine.platform.timers(),
                        after(engine.platform.now(), timeout / ticks_per_timeout), &engine,
                        on_tick);
}

}  // namespace keel::detail
