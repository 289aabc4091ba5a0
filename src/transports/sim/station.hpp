// A *station* is the `Platform` of one simulated process: its ports, lanes and timers.
#pragma once

#include <memory>
#include <vector>

#include "transports/platform.hpp"
#include "transports/sim/heap.hpp"
#include "transports/sim/lane.hpp"
#include "transports/sim/transport.hpp"

namespace keel::detail::sim {

/// Lets virtual time pass for a station that has nothing to do.
class Driver {
 public:
  /// Called before every poll.
  virtual void take_turn() = 0;
  /// As `Platform::sleep`.
  virtual bool block(TimePoint until) = 0;
  /// The heap that the worker's timers allocate from.
  [[nodiscard]] virtual Heap& heap() noexcept = 0;

 protected:
  ~Driver() = default;
};

class Station final : public Platform {
 public:
  Station(Network& network, HostId host, Duration peer_timeout, Driver& driver);
  ~Station() override;

  [[nodiscard]] TimePoint now() override { return network_.now(); }
  void random(MutableBytes bytes) override;
  [[nodiscard]] std::span<Transport* const> transports() override { return transports_; }
  [[nodiscard]] PortTransport& port_transport() override { return far_transport_; }
  std::size_t poll() override;
  [[nodiscard]] bool arm() override;
  bool sleep(TimePoint until) override { return driver_.block(until); }
  void notify() override { notified_ = true; }
  [[nodiscard]] int descriptor() override { return -1; }
  [[nodiscard]] TimerQueue& timers() override { return timers_; }
  [[nodiscard]] Counters& counters() override { return counters_; }

  [[nodiscard]] Network& network() const noexcept { return network_; }
  [[nodiscard]] HostId host() const noexcept { return host_; }
  [[nodiscard]] Duration peer_timeout() const noexcept { return peer_timeout_; }
  [[nodiscard]] bool delivering() const noexcept { return delivering_; }

  /// When a sleep would end. It may lie in the past.
  [[nodiscard]] TimePoint wakes_at() const;
  /// True from a successful `arm` to the next poll. Only `wakes_at` then brings the worker work.
  [[nodiscard]] bool armed() const noexcept { return armed_; }
  /// Makes `poll` do nothing before `until`.
  void suspend(TimePoint until) noexcept { suspended_until_ = until; }
  /// Closes every port and detached lane, and frees the host for a restarted process.
  void leave();

  /// Takes a free port if `number` is zero. Null if the port is taken.
  std::unique_ptr<Port> bind(std::uint16_t number, LaneAcceptor acceptor);
  /// The other end for `connector`, which the next poll accepts. Null if the port is closed.
  SimLane* queue_incoming(std::uint32_t port, SimLane& connector);

  /// Owns a lane that no worker has, until it is taken or closed.
  std::weak_ptr<std::unique_ptr<SimLane>> keep_detached(std::unique_ptr<SimLane> lane);

  void attach(SimLane& lane) { lanes_.push_back(&lane); }
  void detach(SimLane& lane);
  template <class Visit>
  void for_each_lane_to(HostId far, Visit visit) {
    // The list is copied, since connecting to this same host adds a lane to it.
    for (SimLane* lane : std::vector(lanes_)) {
      if (lane != nullptr && lane->far_host() == far) visit(*lane);
    }
  }

 private:
  class OpenPort;
  struct Arrival {
    OpenPort* port;
    std::unique_ptr<SimLane> lane;
  };

  [[nodiscard]] OpenPort* find_port(std::uint32_t number) const;
  [[nodiscard]] bool suspended() const noexcept { return suspended_until_ > network_.now(); }
  std::size_t accept();
  std::size_t deliver();

  Network& network_;
  HostId host_;
  Duration peer_timeout_;
  Driver& driver_;
  Counters counters_;
  TimerQueue timers_;
  bool armed_ = false;
  bool notified_ = false;
  bool delivering_ = false;
  TimePoint suspended_until_{};

  std::vector<SimLane*> lanes_;  // one that has closed leaves a null until the next poll
  std::vector<std::shared_ptr<std::unique_ptr<SimLane>>> detached_;
  std::vector<OpenPort*> ports_;
  std::vector<Arrival> backlog_;  // one whose port has closed stays until the next poll

  // Each locator in an address needs its own ID. No real transport is present, so shm's is free.
  SimTransport near_transport_{*this, TransportId::shm};
  SimTransport far_transport_{*this, TransportId::sim};
  SimTransport upgrade_transport_{*this, TransportId::none};
  std::vector<Transport*> transports_;
};

}  // namespace keel::detail::sim
