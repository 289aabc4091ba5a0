// The public calls that ask about a context or a worker.
#include "core/api/access.hpp"
#include "core/api/call.hpp"
#include "transports/system/system.hpp"

namespace keel {

std::vector<SettingInfo> settings(const Context& context) {
  const auto& config = detail::Access::config(context);
  return config ? detail::describe_settings(*config) : std::vector<SettingInfo>();
}

std::vector<TransportInfo> transports(const Context& context) {
  const auto& config = detail::Access::config(context);
  return config ? detail::query_transports(*config) : std::vector<TransportInfo>();
}

Result<Snapshot> snapshot(Worker& worker) {
  return detail::with_lock<Result<Snapshot>>(
      detail::Access::worker(worker),
      [](detail::WorkerImpl& impl) { return take_snapshot(impl.wireup); });
}

Status warn(Worker& worker, std::string_view message) {
  return detail::with_lock<Status>(detail::Access::worker(worker),
                                   [&](const detail::WorkerImpl& impl) {
                                     impl.log(LogLevel::warning, "{}", message);
                                     return Status::ok;
                                   });
}

}  // namespace keel
