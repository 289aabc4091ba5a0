// Puts the choice of a transport into words.
#include "core/narration.hpp"

namespace keel::detail {
namespace {

constexpr std::string_view shm_left_out = "not shm: the setting transports leaves it out here";

bool lacks_shm(const Engine& engine, std::string_view chosen) {
  return chosen == "tcp" && !engine.config.use_shm;
}

}  // namespace

std::string worker_name(const Token& incarnation) {
  std::uint32_t prefix = 0;
  (void)Reader(incarnation).read(prefix);
  return fmt::format("worker {:08x}", prefix);
}

std::string explain_dialed(const Engine& engine, std::string_view chosen,
                           const std::map<std::string_view, std::string>& failures) {
  std::string reason(lacks_shm(engine, chosen) ? shm_left_out : "");
  for (const Transport* transport : engine.platform.transports()) {
    if (transport->name() == chosen) break;
    const auto failure = failures.find(transport->name());
    reason += fmt::format("{}not {}: {}", reason.empty() ? "" : "; ", transport->name(),
                          failure == failures.end()
                              ? "the listener does not offer it (see KEEL_TRANSPORTS)"
                              : failure->second);
  }
  return reason.empty() ? "it is the first choice" : reason;
}

std::string explain_accepted(const Engine& engine, std::string_view chosen) {
  if (lacks_shm(engine, chosen)) return std::string(shm_left_out);
  if (engine.platform.transports().front()->name() == chosen) return "it is the first choice";
  return "the peer has connected on it, and the peer's endpoint tells why";
}

}  // namespace keel::detail
