// Passes log lines to the user's sink, or else to the standard error stream.
#pragma once

#include <string_view>

#include "keel/diagnostics.hpp"

namespace keel::detail {

/// Logs `message` if `level` is within `threshold`. Any thread may call it.
void log(LogLevel threshold, LogLevel level, std::string_view message) noexcept;
/// A warning that this process gives once, however often it has cause to.
void warn_once(LogLevel threshold, std::string_view message) noexcept;

}  // namespace keel::detail
