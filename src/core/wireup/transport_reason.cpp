// Gives a reason against each transport that the platform ranks above the chosen one.
#include "core/wireup/transport_reason.hpp"

#include <fmt/core.h>

namespace keel::detail {
namespace {

// `why_not` is asked only about transports that the settings allow.
template <class WhyNot>
std::string explain_choice(Platform& platform, std::string_view chosen, WhyNot why_not) {
  std::string reason;
  for (const auto& [name, is_allowed] : platform.ranking()) {
    if (name == chosen) break;
    reason += fmt::format("{}not {}: {}", reason.empty() ? "" : "; ", name,
                          is_allowed ? why_not(name) : "the setting transports leaves it out here");
  }
  return reason.empty() ? "it is the first choice" : reason;
}

}  // namespace

std::string explain_connected(Platform& platform, std::string_view chosen,
                              const TransportFailures& failures) {
  return explain_choice(platform, chosen, [&](std::string_view name) -> std::string {
    const auto failure = failures.find(name);
    return failure == failures.end() ? "the listener does not offer it (see KEEL_TRANSPORTS)"
                                     : failure->second;
  });
}

std::string explain_accepted(Platform& platform, std::string_view chosen,
                             const std::string& declined) {
  return explain_choice(platform, chosen, [&](std::string_view name) -> std::string {
    Transport* upgrade = platform.upgrade_transport();
    if (upgrade != nullptr && upgrade->name() == name) {
      if (!declined.empty()) return declined;
      if (const auto error = upgrade->why_unavailable()) return error->message;
    }
    return "the peer has connected, and the peer's endpoint tells why";
  });
}

}  // namespace keel::detail
