// Decides which allocations of a simulated process fail. All workers really share the program's
// heap with the simulator, so each allocation is charged to whichever of them is running.
#pragma once

#include <cstdint>

#include "util/non_movable.hpp"

namespace keel::detail::sim {

class Heap : NonMovable {
 public:
  /// After `successes` more allocations, the next `failures` fail.
  void run_out(std::uint64_t successes, std::uint64_t failures) noexcept {
    successes_left_ = successes;
    failures_left_ = failures;
  }
  void recover() noexcept { failures_left_ = 0; }

  /// Counts one allocation. False if it fails.
  [[nodiscard]] bool try_allocate() noexcept {
    if (failures_left_ == 0) return true;
    if (successes_left_ != 0) {
      --successes_left_;
      return true;
    }
    --failures_left_;
    ++failures_;
    return false;
  }
  /// How many allocations have failed so far.
  [[nodiscard]] std::uint64_t failures() const noexcept { return failures_; }

 private:
  std::uint64_t successes_left_ = 0;
  std::uint64_t failures_left_ = 0;
  std::uint64_t failures_ = 0;
};

/// While it lives, this thread's allocations are charged to `heap`. The simulator's own code and
/// the workload's run with a null heap, where nothing fails.
class HeapScope : NonMovable {
 public:
  explicit HeapScope(Heap* heap) noexcept;
  ~HeapScope();

 private:
  Heap* outer_;
};

}  // namespace keel::detail::sim
