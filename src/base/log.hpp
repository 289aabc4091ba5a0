// Passes log lines to the user's sink, or else to the standard error stream.
#pragma once

#include <array>
#include <string_view>

#include "keel/diagnostics.hpp"

namespace keel::detail {

/// In the order of `LogLevel`.
inline constexpr std::array<std::string_view, 4> level_names{"off", "warning", "info", "debug"};

/// Logs `message` if `level` is within `threshold`. Any thread may call it.
void log(LogLevel threshold, LogLevel level, std::string_view message) noexcept;
/// Logs a warning, unless this process has logged the same text before.
void warn_once(LogLevel threshold, std::string_view message) noexcept;

}  // namespace keel::detail
