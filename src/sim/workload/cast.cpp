// Keeps track of endpoints and excuses.
#include "sim/workload/cast.hpp"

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
Tie& Actor::tie(Endpoint endpoint, std::optional<HostId> far_host) {
  const auto [place, is_new] = ties.try_emplace(endpoint, Tie{this, endpoint, host()});
  Tie& tie = place->second;
  if (is_new || !tie.is_far_host_known) {
    tie.far_host = far_host.value_or(host());
    tie.is_far_host_known = far_host.has_value();
  }
  return tie;
}

void Addressee::resolve(Actor& actor) {
  if (contact == nullptr) return;
  const Result<EndpointInfo> info = actor.worker().info(target);
  if (!info || info->endpoint == Endpoint::none) return;
  tie = &actor.tie(info->endpoint, contact->host());
  tie->far_actor = contact;
  tie->needs_close = true;
}

std::optional<HostId> Addressee::far_host() const {
  if (contact != nullptr) return contact->host();
  return tie == nullptr ? std::nullopt : tie->known_far_host();
}

void Excuses::allow(HostId host, std::optional<HostId> far,
                    std::initializer_list<Status> statuses) {
  for (const Status status : statuses) granted_.push_back({host, far, status, network_.now()});
}

void Excuses::allow_others(HostId far, std::initializer_list<Status> statuses) {
  for (const Status status : statuses) granted_.push_back({{}, far, status, network_.now()});
}

void Excuses::broken(HostId one, std::optional<HostId> other) {
  for (const Status status : {Status::peer_failed, Status::unreachable}) {
    granted_.push_back({one, other, status, network_.now()});
    granted_.push_back({other, one, status, network_.now()});
  }
}

void Excuses::closing(HostId host, std::optional<HostId> far) {
  granted_.push_back({host, far, Status::closed, network_.now()});
  granted_.push_back({far, host, Status::closed, network_.now()});
}

void Excuses::give_up(HostId host, std::optional<HostId> far, TimePoint when) {
  granted_.push_back({host, far, Status::aborted, when});
  granted_.push_back({host, far, Status::timed_out, when});
  granted_.push_back({far, host, Status::peer_failed, when});
  // Its next endpoint may be paired with the other side of the one that it gave up.
  granted_.push_back({host, far, Status::peer_failed, when});
}

bool Excuses::allows(HostId host, std::optional<HostId> far, Status status, TimePoint when) const {
  return std::any_of(granted_.begin(), granted_.end(), [&](const Excuse& excuse) {
    return excuse.status == status && excuse.since <= when && excuse.host.value_or(host) == host &&
           (!far || excuse.far.value_or(*far) == *far);
  });
}

std::string host_name(HostId host) { return std::string(host_prefix) + std::to_string(host); }

std::optional<HostId> host_in(std::string_view text) {
  const std::size_t start = text.find(host_prefix);
  if (start == std::string_view::npos) return std::nullopt;
  return static_cast<HostId>(text.at(start + host_prefix.size()) - '0');
}

}  // namespace keel::detail::sim
