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

  std::optional<Error> why_unavailable() override {
    return or_out_of_memory([this] {
      if (adapter_ || lack_) return lack_;
      std::optional<Error> lack = lack_of_devices();
      if (lack && lack->status == Status::unreachable) lack_ = lack;
      return lack;
    });
  }

  Result<std::unique_ptr<Lane>> offer_upgrade(std::string_view remote) override {
    return or_out_of_memory([&]() -> Result<std::unique_ptr<Lane>> {
      auto lane = make_lane(remote);
      if (!lane) return lane.error();
      lane.value()->mark_accepted();  // this side has asked for it
      return std::unique_ptr<Lane>(std::move(lane).value());
    });
  }

  Result<std::unique_ptr<Lane>> answer_upgrade(std::string_view remote,
                                               ConstBytes qp_address) override {
    return or_out_of_memory([&]() -> Result<std::unique_ptr<Lane>> {
      const Result<PeerCard> peer = parse_card(qp_address);
      if (!peer) return peer.error();
      auto lane = make_lane(remote);
      if (!lane) return lane.error();
      if (auto error = lane.value()->accept(*peer)) return *error;
      return std::unique_ptr<Lane>(std::move(lane).value());
    });
  }

  void add_region(Region id, MutableBytes memory, const RegionTraits& traits) override {
    if (!lack_) registry_.add_region(id, memory, traits);
  }
  Registrar prepare_registration(MutableBytes memory, Rights rights) override {
    if (!reactor_.config().ib_zero_copy || open_adapter().has_value()) return {};
    return registry_.prepare_registration(memory, rights);
  }
  void remove_region(Region id, MutableBytes memory) override {
    registry_.remove_region(id, memory);
  }

 private:
  std::optional<Error> open_adapter() {
    if (adapter_) return std::nullopt;
    if (auto error = why_unavailable()) return error;
    // Opening every NIC takes long, and a port that is down does not come up that soon.
    if (refusal_ && Reactor::now() < next_try_) return refusal_;
    auto adapter = Adapter::open(reactor_.config(), numa_node_);
    if (!adapter) {
      next_try_ = Reactor::now() + std::chrono::seconds(1);
      return refusal_ = adapter.error();
    }
    adapter_ = std::make_unique<Adapter>(std::move(adapter).value());
    registry_.attach(*adapter_);
    return std::nullopt;
  }

  Result<std::unique_ptr<IbLane>> make_lane(std::string_view remote) {
    if (auto error = open_adapter()) return *error;
    if (!iface_) {
      auto iface = Interface::create(reactor_, *adapter_, registry_);
      if (!iface) return iface.error();
      iface_ = std::move(iface).value();
    }
    if (const auto& error = iface_->breakage()) return *error;
    if (iface_->take_pkey_change()) adapter_->pkeys.clear();
    auto port = adapter_->examine(reactor_.config());
    if (!port) return port.error();
    adapter_->pkeys = port->pkeys;
    auto lane = std::make_unique<IbLane>(*iface_, std::move(port).value(), std::string(remote));
    if (auto error = lane->open()) return *error;
    return lane;
  }

  Reactor& reactor_;
  int numa_node_ = current_numa_node();  // of the thread that makes the worker
  std::optional<Error> lack_;
  std::optional<Error> refusal_;
  TimePoint next_try_;
  std::unique_ptr<Adapter> adapter_;
  Registry registry_;
  std::unique_ptr<Interface> iface_;
};

}  // namespace

std::unique_ptr<Transport> make_transport(Reactor& reactor) {
  return std::make_unique<IbTransport>(reactor);
}

}  // namespace keel::detail::ib
