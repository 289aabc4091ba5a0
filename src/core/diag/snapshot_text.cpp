// Writes a snapshot for people to read.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "keel/diagnostics.hpp"

namespace keel {
namespace {

// Of the endpoints that the program has named.
using Names = std::map<Endpoint, std::string_view>;

std::string name_other_side(const Names& names, Endpoint endpoint, Peer peer,
                            const std::string& remote) {
  if (names.contains(endpoint)) return fmt::format("'{}' ({})", names.at(endpoint), remote);
  if (peer == Peer::none) return remote;
  return fmt::format("peer {} ({})", static_cast<std::uint32_t>(peer), remote);
}

std::string name_tag(Tag tag) {
  // A large tag is most likely made of fields.
  return tag <= UINT16_MAX ? fmt::format("{}", tag) : fmt::format("{:#x}", tag);
}

double in_seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

// One request or message, or several that are alike. They are shown as the oldest of them.
template <class Entry>
struct Alike {
  const Entry* oldest;
  std::size_t count;
  Tag lowest_tag;
  Tag highest_tag;
  std::size_t size_bytes;

  [[nodiscard]] std::string tags(std::string_view word) const {
    if (lowest_tag == highest_tag) return fmt::format("{} {}", word, name_tag(lowest_tag));
    return fmt::format("{}s {} to {}", word, name_tag(lowest_tag), name_tag(highest_tag));
  }
  [[nodiscard]] std::string times() const { return count == 1 ? "" : fmt::format("{} x ", count); }
  [[nodiscard]] std::string bytes() const {
    return fmt::format("{} bytes{}", size_bytes, count == 1 ? "" : " in all");
  }
  [[nodiscard]] std::string age() const {
    return fmt::format("{}{:.3f}s old", count == 1 ? "" : "up to ", in_seconds(oldest->age));
  }
};

Alike<PendingRequest> alone(const PendingRequest& request) {
  return {&request, 1, request.tag, request.tag, request.remaining_bytes};
}
Alike<WaitingMessage> alone(const WaitingMessage& waiting) {
  return {&waiting, 1, waiting.message.tag, waiting.message.tag, waiting.message.length};
}
auto likeness(const PendingRequest& request) {
  return std::tuple(request.endpoint, request.kind, request.state, request.waits_for, request.mask);
}
auto likeness(const WaitingMessage& waiting) {
  return std::tuple(waiting.message.source, waiting.claimed, waiting.rendezvous);
}

// Keeps the order of the entries, in which the oldest come first.
template <class Entry>
std::vector<Alike<Entry>> group(const std::vector<Entry>& entries) {
  constexpr std::size_t fewest_in_a_group = 4;
  std::map<decltype(likeness(entries.front())), Alike<Entry>> groups;
  for (const Entry& entry : entries) {
    const Alike<Entry> one = alone(entry);
    const auto [place, is_new] = groups.try_emplace(likeness(entry), one);
    if (is_new) continue;
    Alike<Entry>& all = place->second;
    all = {all.oldest, all.count + 1, std::min(all.lowest_tag, one.lowest_tag),
           std::max(all.highest_tag, one.highest_tag), all.size_bytes + one.size_bytes};
  }
  std::vector<Alike<Entry>> lines;
  for (const Entry& entry : entries) {
    const Alike<Entry>& all = groups.at(likeness(entry));
    if (all.count < fewest_in_a_group) {
      lines.push_back(alone(entry));
    } else if (all.oldest == &entry) {
      lines.push_back(all);
    }
  }
  return lines;
}

std::string line_of(const Alike<PendingRequest>& alike, const Names& names) {
  const PendingRequest& request = *alike.oldest;
  const std::string_view kind = request.kind;
  std::string line =
      fmt::format("{}{} {} {}", alike.times(), kind,
                  kind.starts_with("receive") || kind.starts_with("get") ? "from" : "to",
                  request.endpoint == Endpoint::none
                      ? "anybody"
                      : name_other_side(names, request.endpoint, request.peer, request.remote));
  if (kind == "send_active") line += ", " + alike.tags("handler");
  if (kind == "send" || kind == "receive") {
    line += request.mask == 0 ? ", any tag" : ", " + alike.tags("tag");
    if (request.mask != 0 && request.mask != ~Tag{0}) {
      line += fmt::format(" under mask {:#x}", request.mask);
    }
  }
  if (alike.size_bytes != 0) line += ", " + alike.bytes();
  return line +
         fmt::format(": {}, {}, waits for {}", request.state, alike.age(), request.waits_for);
}

std::string line_of(const Alike<WaitingMessage>& alike, const Names& names) {
  const WaitingMessage& waiting = *alike.oldest;
  return fmt::format(
      "{}message from {}, {}, {}: {}, {}{}", alike.times(),
      name_other_side(names, waiting.message.source, waiting.message.peer, waiting.remote),
      alike.tags("tag"), alike.bytes(), waiting.claimed ? "claimed" : "unexpected", alike.age(),
      waiting.rendezvous ? ", and its sender waits" : "");
}

std::string line_of(const EndpointInfo& endpoint, const Names& names) {
  std::string line =
      fmt::format("endpoint to {}: {}",
                  name_other_side(names, endpoint.endpoint, endpoint.peer, endpoint.remote),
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
std::string lines_of(const std::vector<Entry>& entries, const Names& names,
                     std::size_t most_lines) {
  std::string text;
  const std::size_t shown = std::min(entries.size(), most_lines);
  for (std::size_t index = 0; index < shown; ++index)
    text += "  " + line_of(entries[index], names) + '\n';
  if (shown < entries.size()) text += fmt::format("  and {} more\n", entries.size() - shown);
  return text;
}

}  // namespace

std::string to_string(const Snapshot& snapshot, std::size_t most_lines) {
  Names names;
  for (const EndpointInfo& each : snapshot.endpoints) {
    if (!each.name.empty()) names.emplace(each.endpoint, each.name);
  }
  return fmt::format(
             "{}: pending requests {}, uncollected outcomes {}, waiting messages {}, endpoints "
             "{}\n",
             snapshot.name, snapshot.requests.size(), snapshot.uncollected_requests,
             snapshot.messages.size(), snapshot.endpoints.size()) +
         lines_of(group(snapshot.requests), names, most_lines) +
         lines_of(group(snapshot.messages), names, most_lines) +
         lines_of(snapshot.endpoints, names, most_lines);
}

}  // namespace keel
