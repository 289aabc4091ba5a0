// The errors that each host may see on its connections, given the faults and closes so far.
#pragma once

#include <algorithm>
#include <vector>

#include "transports/sim/network.hpp"

namespace keel::detail::sim {

class AllowedErrors {
 public:
  /// An empty value stands for every host.
  using Host = std::optional<HostId>;

  explicit AllowedErrors(const Network& network) : network_(network) {}

  /// Lets `host` see `statuses` on its connections to `remote`, from `since` or else from now.
  void allow(Host host, Host remote, std::initializer_list<Status> statuses,
             std::optional<TimePoint> since = {}) {
    for (const Status status : statuses) {
      entries_.push_back({host, remote, status, since.value_or(network_.now())});
    }
  }
  /// A fault has broken the connections between the two hosts.
  void broken(HostId one, Host other) {
    allow(one, other, {Status::peer_failed, Status::unreachable});
    allow(other, one, {Status::peer_failed, Status::unreachable});
  }
  /// `host` aborts an endpoint at `when`. It may see `peer_failed` itself, because wireup may pair
  /// its next endpoint with the remote side of the aborted one.
  void aborted(HostId host, Host remote, TimePoint when) {
    allow(host, remote, {Status::aborted, Status::timed_out, Status::peer_failed}, when);
    allow(remote, host, {Status::peer_failed}, when);
  }
  void clear() noexcept { entries_.clear(); }

  [[nodiscard]] bool allows(HostId host, Host remote, Status status, TimePoint when) const {
    return std::ranges::any_of(entries_, [&](const Entry& entry) {
      return entry.status == status && entry.since <= when && entry.host.value_or(host) == host &&
             (!remote || entry.remote.value_or(*remote) == *remote);
    });
  }

 private:
  struct Entry {
    Host host, remote;
    Status status;
    TimePoint since;
  };

  const Network& network_;
  std::vector<Entry> entries_;
};

}  // namespace keel::detail::sim
