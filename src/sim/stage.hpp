// Implements `Stage`, the base of `World` and `Overlay`: a set of workers, each with a tap.
#pragma once

#include "keel/sim.hpp"
#include "sim/tap.hpp"
#include "util/non_movable.hpp"

// A nested class is exported with its outer one, unless it is told otherwise.
class [[gnu::visibility("hidden")]] keel::sim::Stage::Impl : NonMovable {
 public:
  virtual ~Impl() = default;

  /// Null once the worker has been destroyed. Throws if it is none of this stage's.
  [[nodiscard]] virtual detail::sim::Tap* tap(const Worker& worker) = 0;

 protected:
  [[noreturn]] static void throw_unknown_worker();
};
