// What every public call on a worker does first and last.
#pragma once

#include <mutex>
#include <type_traits>

#include "base/error.hpp"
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
[[gnu::cold]] Return refused(Status status) noexcept {
  if constexpr (std::is_convertible_v<Error, Return>) {
    if (status == Status::limit_reached) return out_of_memory();
    if (status == Status::aborted) return make_error(status, "the worker is being destroyed");
    return make_error(status, "there is no worker: it was moved from, or made before a fork");
  } else {
    return Return{status};
  }
}

/// Runs the body of a call. A body may throw `std::bad_alloc` only while it has had no effect.
template <class Return, class Body>
[[gnu::always_inline]] inline Return run_call(Engine& engine, Body& body) {
  try {
    return body(engine);
  } catch (const std::bad_alloc&) {
    return refused<Return>(Status::limit_reached);
  }
}

/// For a call that leaves nothing for `progress` to do.
template <class Return, class Body>
[[gnu::always_inline]] inline Return inspect(Engine* engine, Body body) {
  if (!is_usable(engine)) [[unlikely]]
    return refused<Return>(Status::invalid_argument);
  const std::lock_guard lock(engine->driver);
  return run_call<Return>(*engine, body);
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
  return run_call<Return>(*engine, body);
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
