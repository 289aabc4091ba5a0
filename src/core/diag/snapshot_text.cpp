// Writes a snapshot for people to read.
#include <fmt/core.h>

#include <algorithm>

#include "keel/diagnostics.hpp"

namespace keel {
namespace {

std::string name_other_side(Peer peer, const std::string& remote) {
  if (peer == Peer::none) return remote;
  return fmt::format("peer {} ({})", static_cast<std::uint32_t>(peer), remote);
}

std::string name_tag(Tag tag) {
  // A large tag is most likely made of fields.
  return tag <= UINT16_MAX ? fmt::format("{}", tag) : fmt::format("{:#x}", tag);
}

double in_seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

std::string line_of(const PendingRequest& request) {
  const std::string_view kind = request.kind;
  std::string line = fmt::format(
      "{} {} {}", kind, kind == "receive" || kind == "get" ? "from" : "to",
      request.endpoint == Endpoint::none ? "anybody"
                                         : name_other_side(request.peer, request.remote));
  if (kind == "send_active") line += fmt::format(", handler {}", request.tag);
  if (kind == "send" || kind == "receive") {
    line += request.mask == 0 ? ", any tag" : ", tag " + name_tag(request.tag);
    if (request.mask != 0 && request.mask != ~Tag{0}) {
      line += fmt::format(" under mask {:#x}", request.mask);
    }
  }
  if (request.remaining_bytes != 0) line += fmt::format(", {} bytes", request.remaining_bytes);
  return line + fmt::format(": {}, {:.3f}s old, waits for {}", request.state,
                            in_seconds(request.age), request.waits_for);
}

std::string line_of(const WaitingMessage& waiting) {
  return fmt::format("message from {}, tag {}, {} bytes: {}, {:.3f}s old{}",
                     name_other_side(waiting.message.peer, waiting.remote),
                     name_tag(waiting.message.tag), waiting.message.length,
                     waiting.claimed ? "claimed" : "unexpected", in_seconds(waiting.age),
                     waiting.rendezvous ? ", and its sender waits" : "");
}

std::string line_of(const EndpointInfo& endpoint) {
  std::string line =
      fmt::format("endpoint to {}: {}", name_other_side(endpoint.peer, endpoint.remote),
                  to_string(endpoint.state));
  if (!endpoint.transport.empty()) line += fmt::format(" on {}", endpoint.transport);
  const auto is_active = [](const LaneInfo& lane) { return lane.state == LaneState::active; };
  const bool has_ended =
      endpoint.state == EndpointState::closed || endpoint.state == EndpointState::failed;
  if (!endpoint.transport.empty() && !has_ended &&
      std::ranges::none_of(endpoint.lanes, is_active)) {
    line += ", reconnecting";
  }
  if (endpoint.error.status != Status::ok) line += fmt::format(" ({})", endpoint.error.message);
  return line;
}

template <class Entry>
std::string lines_of(const std::vector<Entry>& entries, std::size_t most_lines) {
  std::string text;
  const std::size_t shown = std::min(entries.size(), most_lines);
  for (std::size_t index = 0; index < shown; ++index) text += "  " + line_of(entries[index]) + '\n';
  if (shown < entries.size()) text += fmt::format("  and {} more\n", entries.size() - shown);
  return text;
}

}  // namespace

std::string to_string(const Snapshot& snapshot, std::size_t most_lines) {
  return fmt::format(
             "{}: pending requests {}, uncollected outcomes {}, waiting messages {}, endpoints "
             "{}\n",
             snapshot.name, snapshot.requests.size(), snapshot.uncollected_requests,
             snapshot.messages.size(), snapshot.endpoints.size()) +
         lines_of(snapshot.requests, most_lines) + lines_of(snapshot.messages, most_lines) +
         lines_of(snapshot.endpoints, most_lines);
}

}  // namespace keel
