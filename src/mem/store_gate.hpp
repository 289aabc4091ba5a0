// The shared words of a lane by which the owner of mapped memory revokes a peer's stores.
//
// The peer stores in short *steps*. It announces each in `step`, and then checks `closed` and the
// region's live word. The owner changes one of those two, and then waits until that step has ended.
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
  /// True if `membarrier` is unavailable, so a step needs a fence between announcing and checking.
  bool needs_fence = false;
  /// Steps without rseq are allowed only within one process, whose threads all stop together.
  bool is_same_process = false;
};

}  // namespace keel::detail
