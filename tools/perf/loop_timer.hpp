// Times a loop and each of its iterations. An iteration costs one read of the CPU's cycle counter.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace keel::perf {

/// How long one iteration took.
struct Timing {
  double mean_us = 0;
  double p50_us = 0;
  double p99_us = 0;
};

/// The nearest-rank percentile. It reorders `samples`.
[[nodiscard]] std::uint64_t percentile(std::span<std::uint64_t> samples, std::size_t percent);

class LoopTimer {
 public:
  void start() noexcept;

  /// Ends an iteration.
  void lap() noexcept {
    const std::uint64_t now = ticks();
    samples_[laps_++ % max_samples] = now - last_ticks_;
    last_ticks_ = now;
  }

  /// The mean covers all the time since `start`, and the percentiles the latest laps.
  [[nodiscard]] Timing stop();

 private:
  static constexpr std::size_t max_samples = 16384;

  // The unit is arbitrary: `stop` calibrates it against the steady clock.
  static std::uint64_t ticks() noexcept {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    std::uint64_t count = 0;
    asm volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
#else
    return std::chrono::steady_clock::now().time_since_epoch().count();
#endif
  }

  std::vector<std::uint64_t> samples_ = std::vector<std::uint64_t>(max_samples);
  std::uint64_t laps_ = 0;
  std::uint64_t last_ticks_ = 0;
  std::uint64_t start_ticks_ = 0;
  std::chrono::steady_clock::time_point start_time_;
};

}  // namespace keel::perf
