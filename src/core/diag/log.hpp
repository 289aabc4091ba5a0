// A worker's log lines.
#pragma once

#include <fmt/core.h>

#include <string>

#include "base/error.hpp"
#include "core/api/worker_impl.hpp"

namespace keel::detail {

/// Such as "worker 5f3a09c1".
[[nodiscard]] std::string worker_name(const Token& incarnation);

/// Logs a line under the worker's name, if there is memory for it.
template <class... Arguments>
void log_event(const WorkerImpl& worker, LogLevel level, fmt::format_string<Arguments...> format,
               Arguments&&... arguments) noexcept {
  if (level > worker.config.log_level) return;
  (void)try_allocating([&] {
    log(worker.config.log_level, level,
        worker_name(worker.identity.incarnation) + ": " +
            fmt::format(format, std::forward<Arguments>(arguments)...));
  });
}

}  // namespace keel::detail
