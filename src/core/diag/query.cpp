// The public queries that need a context's settings.
#include "core/api/access.hpp"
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

}  // namespace keel
