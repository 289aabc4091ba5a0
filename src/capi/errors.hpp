// Error handling in the C API: a bad argument throws inside it, and `guard` returns a status.
#pragma once

#include <string_view>
#include <type_traits>

#include "keel/keel.h"
#include "keel/status.hpp"
#include "util/scope.hpp"

namespace keel::capi {

[[noreturn, gnu::cold]] void refuse(const char* why, Status status = Status::invalid_argument);

template <class T>
T& need(T* pointer, const char* why_not = "a pointer that it needs is null") {
  if (pointer == nullptr) [[unlikely]]
    refuse(why_not);
  return *pointer;
}

/// Sets the thread's last error to `why`, or if that is empty to the status's message.
[[gnu::cold]] keel_status_t fail(const char* call, Status status,
                                 std::string_view why = {}) noexcept;
/// The same for the exception that is being handled.
[[gnu::cold]] keel_status_t fail_by_exception(const char* call) noexcept;

[[nodiscard]] inline bool is_error(Status status) noexcept {
  return status != Status::ok && status != Status::pending;
}

/// Runs the body of a C function. A body that returns nothing has succeeded.
template <class Body>
[[gnu::always_inline]] inline keel_status_t guard(const char* call, Body body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return KEEL_OK;
    } else {
      const Status status = body();
      return is_error(status) ? fail(call, status) : static_cast<keel_status_t>(status);
    }
  } catch (...) {
    return fail_by_exception(call);
  }
}

/// How many of the caller's functions are running on this thread.
inline thread_local int callbacks_running = 0;

template <class Function, class... Arguments>
auto call_back(Function* function, Arguments... arguments) {
  ++callbacks_running;
  const ScopeExit on_return([] { --callbacks_running; });
  return function(arguments...);
}

}  // namespace keel::capi
