// Where a worker's peers dial the further lanes of their bonds, and where this worker dials theirs.
// A worker whose address has never been asked for opens a port only for that: the *join port*.
#pragma once

#include <list>
#include <optional>

#include "transports/tcp/paths.hpp"
#include "transports/tcp/worker_port.hpp"

namespace keel::detail::tcp {

class JoinPort : NonMovable {
 public:
  JoinPort(LaneCommons& commons, Acceptor::AllPending& all_pending, const WorkerPort& workers_port)
      : commons_(commons), all_pending_(all_pending), workers_port_(workers_port) {}

  // As in `PortTransport`.
  [[nodiscard]] Bytes offer_paths(ConstBytes lane, const LaneAcceptor& take_lane);
  [[nodiscard]] PeerPaths accept_paths(ConstBytes lane, ConstBytes offer, bool has_dialled);
  [[nodiscard]] std::vector<JoinRoute> join_routes(const PeerPaths& peer, ConstBytes latest_lane);
  void close();

 private:
  [[nodiscard]] const Host& host();
  [[nodiscard]] const Acceptor* port_for(const Address& own, const LaneAcceptor& take_lane);

  LaneCommons& commons_;
  Acceptor::AllPending& all_pending_;
  const WorkerPort& workers_port_;
  std::list<Acceptor> ports_;
  // Thousands of endpoints may connect or fail at once, so these are kept for a moment.
  Host host_;
  TimePoint host_expires_at_;
  std::optional<std::vector<LinkAddress>> links_;
};

}  // namespace keel::detail::tcp
