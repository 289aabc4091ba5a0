// A workload is one group of random actions, and the checks on them. A run mixes all workloads. To
// add one, write a new file and add a line to `add_workloads`.
#pragma once

#include <functional>
#include <vector>

#include "sim/workload/actor.hpp"

namespace keel::detail::sim {

class Run;

struct Action {
  /// The action's relative frequency. Each seed scales it by a random factor, which may be zero.
  unsigned weight;
  std::function<void(Actor&)> perform;
  /// Whether the action may also run inside a handler.
  bool from_handlers = true;
};

class Workload : NonMovable {
 public:
  explicit Workload(Run& run) : run_(run) {}
  virtual ~Workload() = default;

  [[nodiscard]] virtual std::vector<Action> actions() = 0;
  /// Prepares a worker that has just started.
  virtual void set_up(Actor& /*actor*/) {}
  /// Starts a round, before its random actions.
  virtual void begin() {}

  // A round ends with these steps, in order. Between them, the world runs until it is idle.

  /// Stops injecting faults.
  virtual void stop_faults() {}
  /// Checks that each pending operation has a reason to be pending.
  virtual void check_waiting() {}
  /// Receives or discards each message that has arrived, so that its send can complete.
  virtual void drain(Actor& /*actor*/) {}
  /// Cancels the operations that nothing will ever match.
  virtual void cancel_pending() {}
  /// Closes whatever the worker still has open.
  virtual void release(Actor& /*actor*/) {}
  /// Checks that what the two sides were told agrees.
  virtual void verify() {}

 protected:
  Run& run_;
};

class RegionWorkload;
class MessageTracker;
class StreamWorkload;

void add_connections(Run& run);
void add_faults(Run& run);
void add_tags(Run& run, MessageTracker& messages);
void add_active(Run& run, MessageTracker& messages);
void add_rma(Run& run, RegionWorkload& regions);
void add_batches(Run& run, RegionWorkload& regions);
void add_message_flushes(Run& run, MessageTracker& messages, StreamWorkload& streams,
                         RegionWorkload& regions);

}  // namespace keel::detail::sim
