// What a worker says about its connections: its log lines, and why it has chosen a transport.
#pragma once

#include <fmt/core.h>

#include <map>
#include <string>
#include <string_view>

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

/// Why this side has settled on `chosen`. `failures` has the last of each transport, by its name.
[[nodiscard]] std::string explain_dialed(const WorkerImpl& worker, std::string_view chosen,
                                         const std::map<std::string_view, std::string>& failures);
/// The same, as far as the side that was dialed can know. `declined` is why it has turned an
/// upgrade down, or empty.
[[nodiscard]] std::string explain_accepted(const WorkerImpl& worker, std::string_view chosen,
                                           const std::string& declined);

}  // namespace keel::detail
