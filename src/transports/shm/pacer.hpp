// Keeps a consumer from treading on the heels of a producer that floods it.
//
// A consumer that has caught up keeps fetching the lines that the producer is about to fill, and
// each frame then waits for a line to come back. Letting frames gather for a moment avoids that.
// Frames that are answered, or that come sparsely, are not worth delaying.
#pragma once

#include <chrono>
#include <cstdint>

#include "transports/reactor.hpp"

namespace keel::detail::shm {

class Pacer {
 public:
  void on_sent() noexcept { unanswered_ = 0; }
  /// Whether a frame has been sent since the last one came.
  [[nodiscard]] bool awaits_answer() const noexcept { return unanswered_ == 0; }
  /// Whether just one has, so that a frame sent now is likely to be waited for.
  [[nodiscard]] bool is_in_dialogue() const noexcept { return unanswered_ == 1; }
  /// True if the frame is part of a burst.
  [[nodiscard]] bool on_received() noexcept { return ++unanswered_ >= burst_frames; }

  /// The last frame in the ring has been received.
  void on_caught_up() noexcept {
    if (unanswered_ < flood_frames) return;
    if (unanswered_ > flood_frames + least_gathered || !has_paused_) {
      resume_at_ = Reactor::now() + pause;
      unanswered_ = flood_frames;
      is_pausing_ = has_paused_ = true;
    } else {
      end_flood();
    }
  }
  /// A poll found nothing.
  void on_empty() noexcept {
    if (has_paused_) end_flood();
  }

  /// Whether to leave the ring alone on this turn.
  [[nodiscard]] bool holds_back() noexcept {
    if (is_pausing_) [[unlikely]] {
      is_pausing_ = unanswered_ != 0 && Reactor::now() < resume_at_;
    }
    return is_pausing_;
  }

 private:
  static constexpr std::uint64_t burst_frames = 4;
  static constexpr std::uint64_t flood_frames = 512;
  static constexpr std::uint64_t least_gathered = 8;  // in one pause, or the flood is over
  static constexpr std::chrono::microseconds pause{8};

  void end_flood() noexcept {
    unanswered_ = 0;
    has_paused_ = false;
  }

  std::uint64_t unanswered_ = 0;  // frames received since one was sent
  bool is_pausing_ = false;
  bool has_paused_ = false;  // in this flood
  TimePoint resume_at_;
};

}  // namespace keel::detail::shm
