// The platform of one incarnation of a simulated worker: a tap around the simulated transports. It
// records packets, and runs the other workers whenever the worker waits.
#pragma once

#include <vector>

#include "sim/packet_faults.hpp"
#include "sim/replay.hpp"
#include "sim/tap.hpp"
#include "transports/sim/station.hpp"

namespace keel::detail::sim {

class Simulation;
struct Node;

class Process final : private Driver, private StepObserver, public Tap {
 public:
  Process(Simulation& simulation, Node& node);
  ~Process() override;

  std::size_t poll() override;
  [[nodiscard]] StepObserver* observer() override { return this; }
  [[nodiscard]] Heap& heap() noexcept override { return worker_heap(); }

  /// When a sleep would end.
  [[nodiscard]] TimePoint wakes_at() const;
  /// When the world should next drive the worker.
  [[nodiscard]] TimePoint needs_driving_at() const;
  /// Makes one call to `progress`, as the worker's event loop would.
  void drive(Worker& worker);

 private:
  void take_turn() override;
  bool block(TimePoint until) override;
  void on_step(const Step& step) override;
  void on_crash() override;
  void on_pause() override;
  void on_reset(TappedLane& lane) override;
  [[nodiscard]] PacketFaults* packet_faults() noexcept override { return &packet_faults_; }
  void schedule_after_fault(std::function<void()> callback) override;
  void on_sent(TappedLane& lane, const Packet& packet) override;
  void on_copied(TappedLane& lane, const Packet& packet) override { observe(lane, packet, false); }
  void on_received(TappedLane& lane, const Packet& packet) override;
  void on_closed(TappedLane& lane) override;

  void observe(TappedLane& lane, const Packet& packet, bool incoming);
  void replay(TappedLane& lane);

  Simulation& simulation_;
  Node& node_;
  Station& station_;
  PacketFaults packet_faults_;
  int callers_ = 0;      // calls that are driving the worker or waiting in it
  bool driven_ = false;  // the present poll comes from `drive`
  bool polled_ = false;
  bool is_undrivable_ = false;  // the last attempt to drive the worker did not reach `poll`
  TimePoint next_turn_{};
  Duration idle_time_{};
  std::vector<const TappedLane*> established_;
};

}  // namespace keel::detail::sim
