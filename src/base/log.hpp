// Writes log lines to the standard error stream.
#pragma once

#include <string_view>

namespace keel::detail {

enum class LogLevel { off, warning, debug };

/// Writes `message` if `level` is within `threshold`.
void log(LogLevel threshold, LogLevel level, std::string_view message);

}  // namespace keel::detail
