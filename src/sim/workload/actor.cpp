// Keeps track of endpoints and excuses.
#include "sim/workload/actor.hpp"

#include <algorithm>

namespace keel::detail::sim {
namespace {

constexpr std::string_view host_prefix = "node";

// For the few calls to `progress` between a cause and its report.
constexpr Duration reporting_time = std::chrono::microseconds(10);

}  // namespace

bool Actor::has_had_time(TimePoint when) const {
  return alive() && process->now() > after(std::max(when, process->paused_until()), reporting_time);
}

// A worker that is short of memory may report an endpoint without its peer's name.
EndpointRecord& Actor::ep(Endpoint endpoint, std::optional<HostId> remote_host) {
  const auto [place, is_new] =
      endpoints.try_emplace(endpoint, EndpointRecord{this, endpoint, host()});
  EndpointRecord& ep = place->second;
  if (is_new || !ep.is_remote_host_known) {
    ep.remote_host = remote_host.value_or(host());
    ep.is_remote_host_known = remote_host.has_value();
  }
  return ep;
}

void TargetRef::resolve(Actor& actor) {
  if (peer_actor == nullptr) return;
  const Result<EndpointInfo> info = actor.worker().info(target);
  if (!info || info->endpoint == Endpoint::none) return;
  ep = &actor.ep(info->endpoint, peer_actor->host());
  ep->remote_actor = peer_actor;
  ep->needs_close = true;
}

std::optional<HostId> TargetRef::remote_host() const {
  if (peer_actor != nullptr) return peer_actor->host();
  return ep == nullptr ? std::nullopt : ep->known_remote_host();
}

void AllowedErrors::allow(HostId host, std::optional<HostId> remote,
                          std::initializer_list<Status> statuses) {
  for (const Status status : statuses) entries_.push_back({host, remote, status, network_.now()});
}

void AllowedErrors::allow_others(HostId remote, std::initializer_list<Status> statuses) {
  for (const Status status : statuses) entries_.push_back({{}, remote, status, network_.now()});
}

void AllowedErrors::broken(HostId one, std::optional<HostId> other) {
  for (const Status status : {Status::peer_failed, Status::unreachable}) {
    entries_.push_back({one, other, status, network_.now()});
    entries_.push_back({other, one, status, network_.now()});
  }
}

void AllowedErrors::closing(HostId host, std::optional<HostId> remote) {
  entries_.push_back({host, remote, Status::closed, network_.now()});
  entries_.push_back({remote, host, Status::closed, network_.now()});
}

void AllowedErrors::aborting(HostId host, std::optional<HostId> remote, TimePoint when) {
  entries_.push_back({host, remote, Status::aborted, when});
  entries_.push_back({host, remote, Status::timed_out, when});
  entries_.push_back({remote, host, Status::peer_failed, when});
  // Its next endpoint may be paired with the other side of the one that it gave up.
  entries_.push_back({host, remote, Status::peer_failed, when});
}

bool AllowedErrors::allows(HostId host, std::optional<HostId> remote, Status status,
                           TimePoint when) const {
  return std::any_of(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.status == status && entry.since <= when && entry.host.value_or(host) == host &&
           (!remote || entry.remote.value_or(*remote) == *remote);
  });
}

std::string host_name(HostId host) { return std::string(host_prefix) + std::to_string(host); }

std::optional<HostId> host_in(std::string_view text) {
  const std::size_t start = text.find(host_prefix);
  if (start == std::string_view::npos) return std::nullopt;
  return static_cast<HostId>(text.at(start + host_prefix.size()) - '0');
}

}  // namespace keel::detail::sim
