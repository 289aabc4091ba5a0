// A tap wraps a real or simulated platform. It sees every packet, and injects the faults of rules.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "keel/sim.hpp"
#include "sim/tapped_lane.hpp"
#include "transports/platform.hpp"
#include "transports/sim/heap.hpp"

namespace keel::detail::sim {

class PacketFaults;

/// To stop a worker exactly at a packet, from inside one of its calls, the tap refuses its sends
/// and defers what arrives. Any lane may do both, so the worker needs no test hooks.
class Tap : public Platform {
 public:
  explicit Tap(std::unique_ptr<Platform> inner);
  ~Tap() override;

  [[nodiscard]] TimePoint now() override { return inner_->now(); }
  void random(MutableBytes bytes) override { inner_->random(bytes); }
  [[nodiscard]] std::span<Transport* const> transports() override { return transports_; }
  [[nodiscard]] PortTransport& port_transport() override { return *port_transport_; }
  [[nodiscard]] std::span<const RankedTransport> ranking() override { return inner_->ranking(); }
  [[nodiscard]] std::size_t pending_room() noexcept override { return inner_->pending_room(); }
  void note_pending(std::size_t count) noexcept override { inner_->note_pending(count); }
  std::size_t poll() override;
  void overlook_timer() noexcept override { inner_->overlook_timer(); }
  [[nodiscard]] bool arm() override;
  bool sleep(TimePoint until) override { return inner_->sleep(until); }
  void notify() override { inner_->notify(); }
  [[nodiscard]] int descriptor() override { return inner_->descriptor(); }
  [[nodiscard]] TimerQueue& timers() override { return inner_->timers(); }
  [[nodiscard]] Counters& counters() override { return inner_->counters(); }

  /// Chooses the lanes whose packets a rule sees. An empty one chooses all.
  using LaneFilter = std::function<bool(const TappedLane&)>;
  void add_rule(keel::sim::Rule rule, LaneFilter filter = {});
  void clear_rules() noexcept { rules_.clear(); }
  void crash();
  void pause(Duration duration);

  /// The worker's heap. The tap charges to it what the worker allocates in a sink or an acceptor.
  [[nodiscard]] Heap& worker_heap() noexcept { return heap_; }
  [[nodiscard]] bool crashed() const noexcept { return crashed_; }
  [[nodiscard]] bool paused() { return paused_until_ != TimePoint{} && paused_until_ > now(); }
  /// The end of the latest pause.
  [[nodiscard]] TimePoint paused_until() const noexcept { return paused_until_; }

  /// Makes `call` from a poll, after all earlier deferred calls, unless `lane` has closed.
  void defer(TappedLane& lane, std::function<void()> call);

 protected:
  [[nodiscard]] Platform& inner() const noexcept { return *inner_; }
  [[nodiscard]] bool has_deferred() const noexcept { return !deferred_.empty(); }
  /// Runs the callbacks of rules and, unless the worker is paused, the deferred calls.
  std::size_t run_deferred();

  virtual void on_crash() {}
  virtual void on_pause() {}
  /// A rule is about to break `lane`.
  virtual void on_reset(TappedLane& /*lane*/) {}
  /// Null unless the network is simulated.
  [[nodiscard]] virtual PacketFaults* packet_faults() noexcept { return nullptr; }
  /// Schedules the callback of a rule that has just injected a fault.
  virtual void schedule_after_fault(std::function<void()> callback) {
    stop_until_called(std::move(callback));
  }
  virtual void on_sent(TappedLane& /*lane*/, const Packet& /*packet*/) {}
  /// The network has sent a copy on the lane.
  virtual void on_copied(TappedLane& /*lane*/, const Packet& /*packet*/) {}
  /// Is called just before the worker gets the packet.
  virtual void on_received(TappedLane& /*lane*/, const Packet& /*packet*/) {}
  virtual void on_closed(TappedLane& /*lane*/) {}

 private:
  friend class TappedLane;
  friend class TappedTransport;

  struct ArmedRule {
    keel::sim::Rule rule;
    std::optional<PacketType> kind;
    LaneFilter filter;
  };
  struct Deferred {
    TappedLane* lane;
    std::function<void()> call;
  };

  [[nodiscard]] bool stopped() { return !callbacks_.empty() || paused(); }
  void stop_until_called(std::function<void()> callback);
  void apply_rules(keel::sim::When when, const Packet& packet, TappedLane& lane);
  void fire(keel::sim::Rule rule, const Packet& packet, TappedLane& lane);
  void forget(TappedLane& lane);

  Heap heap_;
  std::unique_ptr<Platform> inner_;
  std::vector<std::unique_ptr<PortTransport>> wrappers_;
  std::vector<Transport*> transports_;
  PortTransport* port_transport_ = nullptr;
  std::vector<TappedLane*> lanes_;

  std::vector<ArmedRule> rules_;
  std::list<std::function<void()>> callbacks_;
  std::list<Deferred> deferred_;
  bool crashed_ = false;
  TimePoint paused_until_{};
};

}  // namespace keel::detail::sim
