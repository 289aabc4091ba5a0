// Short pauses in polling, which keep a consumer off the cache lines that its peer is writing.
//
// A consumer that has caught up with a flood of frames keeps fetching the lines that the producer
// is about to fill, which slows each write. A pause lets frames accumulate instead. There is no
// pause for frames that get replies, or that arrive seldom.
#pragma once

#include <chrono>
#include <cstdint>

#include "transports/reactor.hpp"

namespace keel::detail::shm {

class FloodBackoff {
 public:
  void on_sent() noexcept { received_in_row_ = 0; }
  /// Whether a frame has been sent since the last one came.
  [[nodiscard]] bool awaits_reply() const noexcept { return received_in_row_ == 0; }
  /// Whether exactly one frame has arrived since the last send, as in a ping-pong.
  [[nodiscard]] bool is_ping_pong() const noexcept { return received_in_row_ == 1; }
  /// True if the frame is part of a burst.
  [[nodiscard]] bool on_received() noexcept { return ++received_in_row_ >= burst_frames; }

  /// The last frame in the ring has been received.
  void on_caught_up() noexcept {
    if (received_in_row_ < flood_frames) return;
    if (received_in_row_ > flood_frames + least_gathered || !has_paused_) {
      resume_at_ = Reactor::now() + pause;
      received_in_row_ = flood_frames;
      is_pausing_ = has_paused_ = true;
    } else {
      end_flood();
    }
  }
  /// A poll found nothing.
  void on_empty() noexcept {
    if (has_paused_) end_flood();
  }

  /// Whether this poll should skip the ring.
  [[nodiscard]] bool should_skip() noexcept {
    if (is_pausing_) [[unlikely]] {
      is_pausing_ = received_in_row_ != 0 && Reactor::now() < resume_at_;
    }
    return is_pausing_;
  }

 private:
  static constexpr std::uint64_t burst_frames = 4;
  static constexpr std::uint64_t flood_frames = 512;
  static constexpr std::uint64_t least_gathered = 8;  // in one pause, or the flood is over
  static constexpr std::chrono::microseconds pause{8};

  void end_flood() noexcept {
    received_in_row_ = 0;
    has_paused_ = false;
  }

  std::uint64_t received_in_row_ = 0;  // frames received since one was sent
  bool is_pausing_ = false;
  bool has_paused_ = false;  // in this flood
  TimePoint resume_at_;
};

/// Delays a worker's next poll for a moment after it has written to a fastbox. A poll between the
/// peer's read of that cache line and its reply would take the line away from the peer again.
class FastboxBackoff {
 public:
#if defined(__x86_64__)
  void start() noexcept { until_ticks_ = __builtin_ia32_rdtsc() + ticks_to_reply; }
  void wait() noexcept {
    if (until_ticks_ == 0) return;
    // The loop also ends if the TSC is behind, as it may be after a move to another core.
    while (until_ticks_ - __builtin_ia32_rdtsc() <= ticks_to_reply) {
    }
    __builtin_ia32_lfence();  // or the poll's load might run early, by speculation
    until_ticks_ = 0;
  }

 private:
  static constexpr std::uint64_t ticks_to_reply = 170;  // some 65 ns

  std::uint64_t until_ticks_ = 0;
#else
  void start() noexcept {}
  void wait() noexcept {}
#endif
};

}  // namespace keel::detail::shm
