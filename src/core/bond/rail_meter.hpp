// Measures a lane's real speed, from how fast its *backlog* shrinks: the bytes that it has taken,
// and that the peer's kernel has yet to acknowledge.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>

#include "keel/operations.hpp"

namespace keel::detail {

class RailMeter {
 public:
  /// While any rail has a backlog, all are sampled at least this often.
  static constexpr std::chrono::milliseconds period{1};
  /// A lane that delivers nothing for this long is held up by the peer's program, not by its link.
  static constexpr std::chrono::milliseconds longest_pause{100};

  /// `stripe_bytes` is as in `LaneCapabilities`.
  explicit RailMeter(std::uint32_t stripe_bytes) noexcept : stripe_bytes_(stripe_bytes) {}

  /// Whether the lane has been busy for long enough that its speed is known.
  [[nodiscard]] bool is_measured() const noexcept { return is_measured_; }
  [[nodiscard]] double bytes_per_second() const noexcept {
    return busy_seconds_ > 0 ? std::min(busy_bytes_ / busy_seconds_, fastest) : 0;
  }
  /// A lower bound, which also counts the intervals in which the lane has run dry.
  [[nodiscard]] double least_bytes_per_second() const noexcept { return least_bytes_per_second_; }
  [[nodiscard]] std::uint64_t delivered_bytes() const noexcept { return delivered_bytes_; }
  [[nodiscard]] std::uint64_t backlog_bytes() const noexcept { return backlog_bytes_; }
  /// Whether the backlog is more than the last segments, whose acknowledgement may be delayed.
  [[nodiscard]] bool is_busy() const noexcept { return backlog_bytes_ > stripe_bytes_ / 3; }
  [[nodiscard]] bool is_moving(TimePoint now) const noexcept {
    return is_busy() && now - sampled_at_ < longest_pause;
  }

  /// `given_bytes` counts all that the lane has ever been given.
  void sample(TimePoint now, std::uint64_t given_bytes, std::uint64_t backlog_bytes) noexcept {
    const bool was_busy = is_busy();
    backlog_bytes_ = backlog_bytes;
    const std::uint64_t delivered = given_bytes - std::min(given_bytes, backlog_bytes);
    const bool has_delivered = delivered > delivered_bytes_;
    if (was_busy && !has_delivered) return;
    const Duration time = now - std::exchange(sampled_at_, now);
    const std::uint64_t before = std::exchange(delivered_bytes_, delivered);
    // Only an interval that began with a backlog measures the link. One that ended without a
    // backlog counts only if it was short, since the lane was idle for an unknown part of it.
    if (!was_busy) return;
    const auto bytes = static_cast<double>(delivered - before);
    double seconds = std::chrono::duration<double>(time).count();
    if (time > (is_busy() ? longest_pause : 4 * period)) {
      least_bytes_per_second_ = bytes / seconds;
      return;
    }
    // A lane that has run dry may be faster than it seems, and would never get the work to show it.
    if (!is_busy() && busy_bytes_ > 0)
      seconds = std::min(seconds, 0.8 * bytes / bytes_per_second());
    const double decay = std::exp(-seconds / memory_seconds - bytes / memory_bytes);
    busy_bytes_ = busy_bytes_ * decay + bytes;
    busy_seconds_ = busy_seconds_ * decay + seconds;
    is_measured_ |= busy_seconds_ >= memory_seconds / 2 || busy_bytes_ >= 128.0 * stripe_bytes_;
  }
  /// The lane has been given `bytes` more, just after a sample.
  void add_backlog(std::uint64_t bytes) noexcept { backlog_bytes_ += bytes; }

 private:
  // A sample's weight falls to 1/e after this much busy time, or this many bytes.
  static constexpr double memory_seconds = 0.03;
  static constexpr double memory_bytes = 64e6;
  static constexpr double fastest = 1e11;

  std::uint32_t stripe_bytes_;
  bool is_measured_ = false;
  TimePoint sampled_at_;
  std::uint64_t delivered_bytes_ = 0;
  std::uint64_t backlog_bytes_ = 0;
  double least_bytes_per_second_ = 0;
  double busy_bytes_ = 0;
  double busy_seconds_ = 0;
};

}  // namespace keel::detail
