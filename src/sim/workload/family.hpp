// A family of operations: what it can do at random, and what it checks. A new family is a new file,
// and a line in `make_families`.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "sim/workload/cast.hpp"

namespace keel::detail::sim {

class Run;

struct Action {
  /// How often it is chosen. Each seed scales it anew, and some seeds leave it out.
  unsigned weight;
  std::function<void(Actor&)> perform;
  /// Whether a handler may do it too.
  bool from_handlers = true;
};

class Family : NonMovable {
 public:
  virtual ~Family() = default;

  [[nodiscard]] virtual std::vector<Action> actions() = 0;
  /// Prepares a worker that has just started.
  virtual void equip(Actor& /*actor*/) {}
  /// Starts a round, before its random actions.
  virtual void begin() {}

  // A round ends in these steps. After each one the world runs until nothing is on its way.

  /// Does no more harm.
  virtual void calm() {}
  /// Checks that all that still waits is right to.
  virtual void check_waiting() {}
  /// Takes whatever others wait for it to take.
  virtual void drain(Actor& /*actor*/) {}
  /// Withdraws whatever waits for something that will not come.
  virtual void withdraw() {}
  /// Gives up all that the worker still holds.
  virtual void release(Actor& /*actor*/) {}
  /// Compares the two sides' stories.
  virtual void audit() {}
};

class Areas;
class Mail;

std::unique_ptr<Family> make_connections(Run& run);
std::unique_ptr<Family> make_faults(Run& run);
std::unique_ptr<Family> make_tags(Run& run, Mail& mail);
std::unique_ptr<Family> make_active(Run& run, Mail& mail);
std::unique_ptr<Family> make_accesses(Run& run, Areas& areas);

}  // namespace keel::detail::sim
