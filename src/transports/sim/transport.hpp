// The simulated transport: addresses, host names and ports.
#pragma once

#include "transports/sim/lane.hpp"
#include "transports/transport.hpp"

namespace keel::detail::sim {

class SimTransport final : public PortTransport {
 public:
  SimTransport(Station& station, TransportId id) : station_(station), id_(id) {}

  [[nodiscard]] TransportId id() const override { return id_; }
  [[nodiscard]] std::string_view name() const override { return "sim"; }
  [[nodiscard]] TransportCapabilities capabilities() const override {
    return {.is_upgrade = id_ == TransportId::none,
            .shares_memory = id_ == TransportId::shm,
            .has_early_data = id_ == TransportId::shm};
  }
  Result<Bytes> serve(LaneAcceptor acceptor) override;
  Result<std::vector<Route>> routes(ConstBytes locator) override;
  Result<std::unique_ptr<Lane>> connect(const Route& route) override;
  Result<std::unique_ptr<Port>> listen(std::string_view host_port, LaneAcceptor acceptor) override;
  Result<std::unique_ptr<Lookup>> resolve(std::string_view host_port,
                                          LookupHandler handler) override;
  Result<std::unique_ptr<Lane>> adopt(std::unique_ptr<DetachedLane> connection) override;
  Result<std::unique_ptr<Lane>> offer_upgrade(std::string_view remote, std::size_t port) override;
  Result<std::unique_ptr<Lane>> answer_upgrade(std::string_view remote, ConstBytes qp_address,
                                               std::size_t port) override;
  Bytes offer_paths(ConstBytes lane, const LaneAcceptor& acceptor) override;
  PeerPaths accept_paths(ConstBytes lane, ConstBytes offer, bool has_dialled) override;
  std::vector<JoinRoute> join_routes(const PeerPaths& peer, ConstBytes latest_lane) override;

 private:
  [[nodiscard]] std::optional<HostId> find_host(std::string_view name) const;
  [[nodiscard]] std::vector<Route> routes_to(Destination destination) const;
  [[nodiscard]] Route route_to(Destination destination, LinkId link) const;

  Station& station_;
  TransportId id_;
  std::unique_ptr<Port> served_;
};

}  // namespace keel::detail::sim
