// A family of operations: what it can do at random, and what it checks. A new family is a new file,
// and a line in `add_workloads`.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "sim/workload/actor.hpp"

namespace keel::detail::sim {

class Run;

struct Action {
  /// How often it is chosen. Each seed scales it anew, and some seeds leave it out.
  unsigned weight;
  std::function<void(Actor&)> perform;
  /// Whether a handler may do it too.
  bool from_handlers = true;
};

class Workload : NonMovable {
 public:
  virtual ~Workload() = default;

  [[nodiscard]] virtual std::vector<Action> actions() = 0;
  /// Prepares a worker that has just started.
  virtual void set_up(Actor& /*actor*/) {}
  /// Starts a round, before its random actions.
  virtual void begin() {}

  // A round ends in these steps. After each one the world runs until nothing is on its way.

  /// Does no more harm.
  virtual void stop_faults() {}
  /// Checks that all that still waits is right to.
  virtual void check_waiting() {}
  /// Takes whatever others wait for it to take.
  virtual void drain(Actor& /*actor*/) {}
  /// Withdraws whatever waits for something that will not come.
  virtual void cancel_pending() {}
  /// Gives up all that the worker still holds.
  virtual void release(Actor& /*actor*/) {}
  /// Compares the two sides' stories.
  virtual void verify() {}
};

class RegionWorkload;
class MessageTracker;

std::unique_ptr<Workload> make_connections(Run& run);
std::unique_ptr<Workload> make_faults(Run& run);
std::unique_ptr<Workload> make_tags(Run& run, MessageTracker& messages);
std::unique_ptr<Workload> make_active(Run& run, MessageTracker& messages);
std::unique_ptr<Workload> make_rma(Run& run, RegionWorkload& regions);

}  // namespace keel::detail::sim
