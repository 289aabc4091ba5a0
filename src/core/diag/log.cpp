// Puts the choice of a transport into words.
#include "core/diag/log.hpp"

#include <array>
#include <optional>

namespace keel::detail {
namespace {

// `why_not` is asked about each transport that is preferred to `chosen`, and that is allowed here.
template <class WhyNot>
std::string explain_choice(const WorkerImpl& worker, std::string_view chosen, WhyNot why_not) {
  const std::array<std::pair<std::string_view, bool>, 2> preferred{
      {{"shm", worker.config.use_shm}, {rdma_name, worker.config.use_ib}}};
  std::string reason;
  for (const auto& [name, is_allowed] : preferred) {
    if (name == chosen || (chosen != "tcp" && chosen != rdma_name)) break;
    reason += fmt::format("{}not {}: {}", reason.empty() ? "" : "; ", name,
                          is_allowed ? why_not(name) : "the setting transports leaves it out here");
  }
  return reason.empty() ? "it is the first choice" : reason;
}

}  // namespace

std::string worker_name(const Token& incarnation) {
  std::uint32_t prefix = 0;
  (void)Reader(incarnation).read(prefix);
  return fmt::format("worker {:08x}", prefix);
}

std::string explain_dialed(const WorkerImpl& worker, std::string_view chosen,
                           const std::map<std::string_view, std::string>& failures) {
  return explain_choice(worker, chosen, [&](std::string_view name) -> std::string {
    const auto failure = failures.find(name);
    return failure == failures.end() ? "the listener does not offer it (see KEEL_TRANSPORTS)"
                                     : failure->second;
  });
}

std::string explain_accepted(const WorkerImpl& worker, std::string_view chosen,
                             const std::string& declined) {
  return explain_choice(worker, chosen, [&](std::string_view name) -> std::string {
    if (name == rdma_name && !declined.empty()) return declined;
    Rdma* rdma = name == rdma_name ? worker.platform.rdma() : nullptr;
    const std::optional<Error> absence = rdma == nullptr ? std::nullopt : rdma->absence();
    return absence ? absence->message : "the peer has connected, and the peer's endpoint tells why";
  });
}

}  // namespace keel::detail
