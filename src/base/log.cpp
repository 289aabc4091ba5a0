// Formats a log line and writes it in one piece.
#include "base/log.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <string>

namespace keel::detail {

void log(LogLevel threshold, LogLevel level, std::string_view message) {
  if (level > threshold) return;
  const std::string line = fmt::format("keel[{}] {}: {}\n", getpid(),
                                       level == LogLevel::warning ? "warning" : "debug", message);
  (void)std::fputs(line.c_str(), stderr);
}

}  // namespace keel::detail
