// The words of a lane by which the owner of mapped memory revokes a peer's stores.
//
// The peer stores in short steps. It announces each in `step`, and then checks `closed` and the
// region's live word. The owner changes one of those, and then waits out the step that it finds.
#pragma once

#include <atomic>
#include <cstdint>

namespace keel::detail {

/// What a thread's steps are good for.
enum class StepSafety : std::uint8_t {
  none,
  /// The owner must wait for the end of a step. That does within one process, which stops as a
  /// whole.
  awaited,
  /// The kernel restarts a step that it interrupts.
  restartable,
};

struct StoreGate {
  /// A value of `step` has its thread's ID in the low half, and a count in the high half.
  static constexpr std::uint64_t step_increment = std::uint64_t{1} << 32;
  /// Set beside the thread's ID if its steps are only `StepSafety::awaited`.
  static constexpr std::uint64_t awaited_step = std::uint64_t{1} << 31;

  const std::atomic<std::uint64_t>* closed = nullptr;  // not zero once the lane has ended
  std::atomic<std::uint64_t>* step = nullptr;          // zero between steps
  /// The owner cannot order a step's announcement before its checks with `membarrier`.
  bool needs_fence = false;
  StepSafety least_safety = StepSafety::restartable;
};

}  // namespace keel::detail
