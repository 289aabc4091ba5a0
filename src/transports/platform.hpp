// All that a worker needs from outside: a clock, random numbers, transports and a way to sleep.
// There is the real platform, and the simulator's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/counters.hpp"
#include "base/step_observer.hpp"
#include "base/timers.hpp"
#include "keel/operations.hpp"
#include "transports/transport.hpp"
#include "util/non_movable.hpp"

namespace keel::detail {

/// A transport that the platform knows, whether or not the worker has it.
struct RankedTransport {
  std::string_view name;
  bool is_allowed;  // by the settings
};

class Platform : NonMovable {
 public:
  virtual ~Platform() = default;

  [[nodiscard]] virtual TimePoint now() = 0;
  virtual void random(MutableBytes bytes) = 0;
  template <class Value>
  [[nodiscard]] Value random_value() {
    Value value{};
    random(writable_bytes_of(value));
    return value;
  }

  /// The worker's transports, the preferred one first.
  [[nodiscard]] virtual std::span<Transport* const> transports() = 0;
  /// The one that serves `host:port`. It is missing from `transports` if it only begins wireup.
  [[nodiscard]] virtual PortTransport& port_transport() = 0;
  /// What a lane of `port_transport` is upgraded to where that works; null if there is none.
  [[nodiscard]] Transport* upgrade_transport() {
    return transport_with(&TransportCapabilities::is_upgrade);
  }
  /// The order of preference, for explaining a choice. Empty if there is nothing to explain.
  [[nodiscard]] virtual std::span<const RankedTransport> ranking() { return {}; }

  /// The first transport that has the capability; null if there is none.
  [[nodiscard]] Transport* transport_with(bool TransportCapabilities::*capability) {
    for (Transport* transport : transports()) {
      if (transport->capabilities().*capability) return transport;
    }
    return nullptr;
  }

  /// How many pending connections the worker can hold, and still leave the process most of its
  /// descriptors.
  [[nodiscard]] virtual std::size_t pending_room() noexcept { return SIZE_MAX; }
  /// The worker now holds `count` of them.
  virtual void note_pending(std::size_t /*count*/) noexcept {}

  /// Delivers what has arrived and fires the timers that are due, without blocking. Returns zero if
  /// nothing happened. It does bounded work, and may leave idle sockets for a later call.
  virtual std::size_t poll() = 0;

  /// The timer that is running does not count as an event of `poll`, and so ends no wait.
  virtual void overlook_timer() noexcept {}

  /// Sends what lanes have gathered, as `poll` does. It calls no sink, and so may run during
  /// `sleep`.
  virtual void flush() {}

  /// False if `poll` has work. Otherwise, whatever gives it work later makes `descriptor` readable
  /// and ends `sleep`, provided that no lane is used and no timer started in the meantime.
  [[nodiscard]] virtual bool arm() = 0;
  /// After `arm`: blocks until there may be work, `notify`, or `until`. Other threads may use the
  /// platform meanwhile. False if nothing can ever end the sleep, which only a simulator knows.
  virtual bool sleep(TimePoint until) = 0;
  /// Ends the current or next `sleep`, unless a `poll` comes first. Any thread may call it.
  virtual void notify() = 0;
  /// Negative if there is none.
  [[nodiscard]] virtual int descriptor() = 0;

  [[nodiscard]] virtual StepObserver* observer() { return nullptr; }
  [[nodiscard]] virtual TimerQueue& timers() = 0;
  [[nodiscard]] virtual Counters& counters() = 0;
};

}  // namespace keel::detail
