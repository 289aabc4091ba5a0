// What every public call on a worker does first and last.
#pragma once

#include <mutex>
#include <type_traits>

#include "core/connecting.hpp"
#include "core/engine.hpp"

namespace keel::detail {

/// Whether there is a worker that this process may use.
[[nodiscard]] inline bool is_usable(const Engine* engine) noexcept {
  return engine != nullptr && !engine->driver.is_inherited();
}

/// Whether a call may skip `inspect` and `change`.
[[nodiscard]] inline bool is_plain(const Engine* engine) noexcept {
  return engine != nullptr && engine->driver.is_plain();
}

/// What a call that is refused returns.
template <class Return>
[[gnu::cold]] Return refused(Status status) {
  if constexpr (std::is_convertible_v<Error, Return>) {
    return Error{status, status == Status::aborted
                             ? "the worker is being destroyed"
                             : "there is no worker: it was moved from, or made before a fork"};
  } else {
    return Return{status};
  }
}

/// For a call that leaves nothing for `progress` to do.
template <class Return, class Body>
[[gnu::always_inline]] inline Return inspect(Engine* engine, Body body) {
  if (!is_usable(engine)) [[unlikely]]
    return refused<Return>(Status::invalid_argument);
  const std::lock_guard lock(engine->driver);
  return body(*engine);
}

/// For any other call that does not drive the worker.
template <class Return, class Body>
[[gnu::always_inline]] inline Return change(Engine* engine, Body body) {
  if (!is_usable(engine)) [[unlikely]]
    return refused<Return>(Status::invalid_argument);
  const std::lock_guard lock(engine->driver);
  if (engine->driver.has_stopped()) [[unlikely]]
    return refused<Return>(Status::aborted);
  engine->driver.rouse();
  return body(*engine);
}

/// Tries a short way, which returns whether it has done the call's work. If not, `change` follows.
template <class ShortWay>
[[gnu::always_inline]] inline bool try_briefly(Engine* engine, ShortWay short_way) {
  if (is_plain(engine)) [[likely]]
    return short_way(*engine);
  if (!is_usable(engine)) return false;
  const std::lock_guard lock(engine->driver);
  return engine->driver.is_undisturbed() && short_way(*engine);
}

/// For a call that posts an operation on an endpoint.
template <class Body>
[[gnu::always_inline]] inline Request post(Engine* engine, Target target, Body body) {
  return change<Request>(engine, [&](Engine& usable) {
    Connection* connection = resolve(usable, target);
    return connection == nullptr ? Request(why_unresolved(usable, target)) : body(*connection);
  });
}

}  // namespace keel::detail
