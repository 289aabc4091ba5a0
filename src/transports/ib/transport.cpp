// Puts the verbs transport together, each part when it is first needed.
#include "transports/ib/transport.hpp"

#include "transports/ib/lane.hpp"

namespace keel::detail::ib {
namespace {

class IbTransport final : public Transport {
 public:
  explicit IbTransport(Reactor& reactor)
      : reactor_(reactor), registry_(reactor.config(), reactor.counters()) {}

  [[nodiscard]] std::string_view name() const override { return "ib"; }
  [[nodiscard]] TransportCapabilities capabilities() const override {
    return {.is_upgrade = true, .has_rdma = true};
  }

  // The NICs are listed only once, unless a limit makes that fail.
  std::optional<Error> why_unavailable() override {
    return or_out_of_memory([this] {
      if (!has_listed_nics_) absence_ = why_no_nic();
      has_listed_nics_ = !absence_ || absence_->status == Status::unreachable;
      return absence_;
    });
  }

  Result<std::unique_ptr<Lane>> offer_upgrade(std::string_view remote) override {
    return or_out_of_memory([&] { return make_lane(remote, nullptr); });
  }
  Result<std::unique_ptr<Lane>> answer_upgrade(std::string_view remote,
                                               ConstBytes qp_address) override {
    return or_out_of_memory([&] {
      const Result<PeerAddress> peer = parse_qp_address(qp_address);
      return peer ? make_lane(remote, &peer.value()) : peer.error();
    });
  }

  void add_region(Region id, MutableBytes memory, const RegionTraits& traits) override {
    if (!has_listed_nics_) std::ignore = why_unavailable();
    if (!has_listed_nics_ || !absence_) registry_.add_region(id, memory, traits);
  }
  Registrar prepare_registration(MutableBytes memory, Rights rights) override {
    if (!reactor_.config().ib_zero_copy || open_nic().has_value()) return {};
    return registry_.prepare_registration(memory, rights);
  }
  void remove_region(Region id, MutableBytes memory) override {
    registry_.remove_region(id, memory);
  }

 private:
  std::optional<Error> open_nic() {
    if (nic_) return std::nullopt;
    if (auto error = why_unavailable()) return error;
    // Opening every NIC takes long, and a port that is down does not come up that soon.
    if (open_error_ && Reactor::now() < next_try_) return open_error_;
    auto nic = Nic::open(reactor_.config(), numa_node_);
    if (!nic) {
      next_try_ = Reactor::now() + std::chrono::seconds(1);
      return open_error_ = nic.error();
    }
    nic_ = std::make_unique<Nic>(std::move(nic).value());
    registry_.attach(*nic_);
    return std::nullopt;
  }

  // `offer` is the connector's address, or null if this side is the connector.
  Result<std::unique_ptr<Lane>> make_lane(std::string_view remote, const PeerAddress* offer) {
    if (auto error = open_nic()) return *error;
    if (!iface_) {
      auto iface = std::make_unique<Interface>(reactor_, *nic_, registry_);
      if (auto error = iface->open()) return *error;
      iface_ = std::move(iface);
    }
    if (const auto& error = iface_->fatal_error()) return *error;
    if (iface_->take_pkey_change()) nic_->pkeys.clear();
    auto port = nic_->query_state(reactor_.config());
    if (!port) return port.error();
    nic_->pkeys = port->pkeys;
    auto lane = std::make_unique<IbLane>(*iface_, std::move(port).value(), std::string(remote));
    auto error = lane->open();
    if (!error && offer != nullptr) error = lane->accept(*offer);
    if (error) return *error;
    if (offer == nullptr) lane->mark_accepted();  // this side has asked for the lane
    return std::unique_ptr<Lane>(std::move(lane));
  }

  Reactor& reactor_;
  int numa_node_ = current_numa_node();  // of the thread that makes the worker
  bool has_listed_nics_ = false;
  std::optional<Error> absence_;
  std::optional<Error> open_error_;
  TimePoint next_try_;
  std::unique_ptr<Nic> nic_;
  Registry registry_;
  std::unique_ptr<Interface> iface_;
};

}  // namespace

std::unique_ptr<Transport> make_transport(Reactor& reactor) {
  return std::make_unique<IbTransport>(reactor);
}

}  // namespace keel::detail::ib
