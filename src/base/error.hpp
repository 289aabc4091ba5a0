// Builds errors with a message.
#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "keel/status.hpp"

namespace keel::detail {

template <class... Arguments>
[[nodiscard]] Error make_error(Status status, fmt::format_string<Arguments...> format,
                               Arguments&&... arguments) {
  return {status, fmt::format(format, std::forward<Arguments>(arguments)...)};
}

/// "`what`: the system's reason". If `code` means that a limit is exhausted, the status is
/// `limit_reached` and the message names the limit; else the status is `otherwise`.
[[nodiscard]] Error system_error(std::string_view what, int code,
                                 Status otherwise = Status::system_error);

}  // namespace keel::detail
