// The words of a lane by which the owner of mapped memory revokes a peer's stores.
//
// The peer stores in short steps. It announces each in `step`, and then checks `closed` and the
// region's live word. The owner changes one of those, and then waits out the step that it finds.
#pragma once

#include <atomic>
#include <cstdint>

namespace keel::detail {

struct StoreGate {
  /// A value of `step` has its thread's ID in the low half, and a count in the high half.
  static constexpr std::uint64_t step_increment = std::uint64_t{1} << 32;
  /// Set beside the thread's ID if the kernel does not restart its steps, so that the owner must
  /// wait for their end.
  static constexpr std::uint64_t awaited_step = std::uint64_t{1} << 31;

  const std::atomic<std::uint64_t>* closed = nullptr;  // not zero once the lane has ended
  std::atomic<std::uint64_t>* step = nullptr;          // zero between steps
  /// The owner cannot order a step's announcement before its checks with `membarrier`.
  bool needs_fence = false;
  /// Only then are awaited steps allowed, since a process stops as a whole.
  bool is_same_process = false;
};

}  // namespace keel::detail
