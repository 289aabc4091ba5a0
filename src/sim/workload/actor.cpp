// Keeps track of an actor's endpoints.
#include "sim/workload/actor.hpp"

#include <algorithm>

namespace keel::detail::sim {
namespace {

constexpr std::string_view host_prefix = "node";

// Allows for the few calls to `progress` between an event and its report.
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

std::string host_name(HostId host) { return std::string(host_prefix) + std::to_string(host); }

std::optional<HostId> host_in(std::string_view text) {
  const std::size_t start = text.find(host_prefix);
  if (start == std::string_view::npos) return std::nullopt;
  return static_cast<HostId>(text.at(start + host_prefix.size()) - '0');
}

}  // namespace keel::detail::sim
