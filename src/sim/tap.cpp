// Wraps a platform's transports, matches rules against packets, and stops and resumes the worker.
#include "sim/tap.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "sim/packet_faults.hpp"

namespace keel::detail::sim {

using keel::sim::Fault;
using keel::sim::Rule;
using keel::sim::When;

/// Wraps the lanes of any transport. Only the platform's port transport is asked for ports.
class TappedTransport final : public PortTransport {
 public:
  TappedTransport(Tap& tap, Transport& inner) : tap_(tap), inner_(inner) {}

  [[nodiscard]] TransportId id() const override { return inner_.id(); }
  [[nodiscard]] std::string_view name() const override { return inner_.name(); }
  [[nodiscard]] TransportCapabilities capabilities() const override {
    return inner_.capabilities();
  }
  Result<Bytes> serve(LaneAcceptor acceptor) override {
    const HeapScope exempt(nullptr);
    return inner_.serve(wrap(std::move(acceptor)));
  }
  Result<std::vector<Route>> routes(ConstBytes locator) override { return inner_.routes(locator); }
  Result<std::unique_ptr<Lane>> connect(const Route& route) override {
    const HeapScope exempt(nullptr);
    if (!tap_.heap_.try_allocate()) return out_of_memory();
    if (tap_.crashed()) return Error{Status::unreachable, "this worker has been crashed"};
    return wrap(inner_.connect(route));
  }
  Result<std::unique_ptr<Lane>> offer_upgrade(std::string_view remote, std::size_t port) override {
    const HeapScope exempt(nullptr);
    return wrap(inner_.offer_upgrade(remote, port));
  }
  Result<std::unique_ptr<Lane>> answer_upgrade(std::string_view remote, ConstBytes qp_address,
                                               std::size_t port) override {
    const HeapScope exempt(nullptr);
    return wrap(inner_.answer_upgrade(remote, qp_address, port));
  }
  void quiesce_stores() noexcept override { inner_.quiesce_stores(); }
  Result<std::unique_ptr<Port>> listen(std::string_view host_port, LaneAcceptor acceptor) override {
    const HeapScope exempt(nullptr);
    return tap_.inner().port_transport().listen(host_port, wrap(std::move(acceptor)));
  }
  Result<std::unique_ptr<Lookup>> resolve(std::string_view host_port,
                                          LookupHandler handler) override {
    const HeapScope exempt(nullptr);
    return tap_.inner().port_transport().resolve(host_port, std::move(handler));
  }
  Result<std::unique_ptr<Lane>> adopt(std::unique_ptr<DetachedLane> connection) override {
    const HeapScope exempt(nullptr);
    if (!tap_.heap_.try_allocate()) return out_of_memory();
    return wrap(tap_.inner().port_transport().adopt(std::move(connection)));
  }
  Bytes offer_paths(ConstBytes lane, const LaneAcceptor& acceptor) override {
    const HeapScope exempt(nullptr);
    if (tap_.crashed()) return {};
    return tap_.inner().port_transport().offer_paths(lane, wrap(acceptor));
  }
  PeerPaths accept_paths(ConstBytes lane, ConstBytes offer, bool has_dialled) override {
    return tap_.inner().port_transport().accept_paths(lane, offer, has_dialled);
  }
  std::vector<JoinRoute> join_routes(const PeerPaths& peer, ConstBytes latest_lane) override {
    return tap_.inner().port_transport().join_routes(peer, latest_lane);
  }

 private:
  Result<std::unique_ptr<Lane>> wrap(Result<std::unique_ptr<Lane>> inner) {
    if (!inner) return inner;
    auto lane = std::make_unique<TappedLane>(tap_, std::move(inner).value());
    if (tap_.crashed()) lane->sever(LaneEnd::Kind::closed_by_peer);
    return std::unique_ptr<Lane>(std::move(lane));
  }
  LaneAcceptor wrap(LaneAcceptor acceptor) {
    return [this, acceptor = std::move(acceptor)](std::unique_ptr<Lane> inner) {
      auto lane = std::make_unique<TappedLane>(tap_, std::move(inner));
      if (tap_.crashed()) lane->sever(LaneEnd::Kind::closed_by_peer);
      const HeapScope charged(&tap_.heap_);
      acceptor(std::move(lane));
    };
  }

  Tap& tap_;
  Transport& inner_;
};

Tap::Tap(std::unique_ptr<Platform> inner) : inner_(std::move(inner)) {
  const auto wrap = [this](Transport& transport) {
    return wrappers_.emplace_back(std::make_unique<TappedTransport>(*this, transport)).get();
  };
  Transport& ports = inner_->port_transport();
  port_transport_ = wrap(ports);
  for (Transport* transport : inner_->transports()) {
    // Rules cannot see or stop an RDMA operation, so a tapped worker does without verbs.
    if (transport->capabilities().has_rdma) continue;
    transports_.push_back(transport == &ports ? port_transport_ : wrap(*transport));
  }
}

Tap::~Tap() = default;

std::size_t Tap::poll() {
  const HeapScope exempt(nullptr);
  const std::size_t events = inner_->poll();
  return events + run_deferred();
}

bool Tap::arm() {
  const bool idle = inner_->arm();
  return callbacks_.empty() && (paused() || (idle && deferred_.empty()));
}

std::size_t Tap::run_deferred() {
  for (std::size_t calls = 0;; ++calls) {
    std::function<void()> call;
    if (!callbacks_.empty()) {
      call = std::move(callbacks_.front());
      callbacks_.pop_front();
    } else if (!deferred_.empty() && !paused()) {
      call = std::move(deferred_.front().call);
      deferred_.pop_front();
    } else {
      return calls;
    }
    call();
  }
}

void Tap::defer(TappedLane& lane, std::function<void()> call) {
  deferred_.push_back({&lane, std::move(call)});
  notify();
}

void Tap::stop_until_called(std::function<void()> callback) {
  callbacks_.push_back(std::move(callback));
  notify();
}

void Tap::forget(TappedLane& lane) {
  deferred_.remove_if([&](const Deferred& each) { return each.lane == &lane; });
  if (std::erase(lanes_, &lane) != 0) on_closed(lane);
}

void Tap::crash() {
  if (std::exchange(crashed_, true)) return;
  paused_until_ = {};
  rules_.clear();
  while (!lanes_.empty()) lanes_.front()->sever(LaneEnd::Kind::closed_by_peer);
  inner_->port_transport().stop_serving();
  on_crash();
}

void Tap::pause(Duration duration) {
  if (crashed_) return;
  paused_until_ = std::max(paused_until_, after(now(), duration));
  on_pause();
}

void Tap::add_rule(Rule rule, LaneFilter filter) {
  std::optional<PacketType> kind;
  for (unsigned value = 0; value <= UINT8_MAX && !rule.packet.empty(); ++value) {
    if (name_of(static_cast<PacketType>(value)) == rule.packet)
      kind = static_cast<PacketType>(value);
  }
  if (!kind && !rule.packet.empty()) {
    throw Exception(make_error(Status::invalid_argument, "no packet is called '{}'; there are: {}",
                               rule.packet, fmt::join(keel::sim::packet_kinds(), ", ")));
  }
  if (rule.nth == 0) throw Exception({Status::invalid_argument, "a rule's nth counts from 1"});
  if (rule.fault == Fault::hold || rule.fault == Fault::duplicate) {
    if (packet_faults() == nullptr) {
      throw Exception(
          {Status::invalid_argument,
           "only a World can hold or duplicate a packet: an Overlay's network is real"});
    }
    packet_faults()->check(rule, kind);
  }
  rules_.push_back({std::move(rule), kind, std::move(filter)});
}

void Tap::apply_rules(When when, const Packet& packet, TappedLane& lane) {
  for (std::size_t index = 0; index < rules_.size(); ++index) {
    Rule& rule = rules_[index].rule;
    if (rules_[index].kind.value_or(packet.kind) != packet.kind) continue;
    if (rules_[index].filter && !rules_[index].filter(lane)) continue;
    if (rule.when == when && rule.nth == 1) {
      Rule fired = std::move(rule);
      rules_.erase(rules_.begin() + static_cast<std::ptrdiff_t>(index--));
      fire(std::move(fired), packet, lane);
      continue;
    }
    // A send may be tried many times, so only one that was taken counts.
    const When counted = rule.when == When::before_send ? When::after_send : rule.when;
    if (when == counted && rule.nth > 1) --rule.nth;
  }
}

void Tap::fire(Rule rule, const Packet& packet, TappedLane& lane) {
  switch (rule.fault) {
    case Fault::none:
      if (rule.then) stop_until_called(std::move(rule.then));
      return;
    case Fault::crash:
      crash();
      break;
    case Fault::pause:
      pause(rule.duration);
      break;
    case Fault::reset:
      on_reset(lane);
      lane.sever(LaneEnd::Kind::reset);
      break;
    case Fault::hold:
      packet_faults()->hold(lane, packet, rule.duration);
      break;
    case Fault::duplicate:
      packet_faults()->duplicate(lane, packet, rule.duration);
      break;
  }
  if (rule.then) schedule_after_fault(std::move(rule.then));
}

}  // namespace keel::detail::sim

std::vector<std::string_view> keel::sim::packet_kinds() {
  std::vector<std::string_view> names;
  for (unsigned value = 0; value <= UINT8_MAX; ++value) {
    const std::string_view name = detail::sim::name_of(static_cast<detail::PacketType>(value));
    if (!name.empty()) names.push_back(name);
  }
  return names;
}
