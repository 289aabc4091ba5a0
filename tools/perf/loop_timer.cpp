// Turns counter readings into a mean and percentiles.
#include "perf/loop_timer.hpp"

#include <algorithm>

namespace keel::perf {

std::uint64_t percentile(std::span<std::uint64_t> samples, std::size_t percent) {
  const std::size_t rank = std::max<std::size_t>((samples.size() * percent + 99) / 100, 1);
  const auto chosen = samples.begin() + static_cast<std::ptrdiff_t>(rank - 1);
  std::nth_element(samples.begin(), chosen, samples.end());
  return *chosen;
}

void LoopTimer::start() noexcept {
  laps_ = 0;
  start_time_ = std::chrono::steady_clock::now();
  start_ticks_ = last_ticks_ = ticks();
}

Timing LoopTimer::stop() {
  const std::uint64_t elapsed_ticks = std::max<std::uint64_t>(ticks() - start_ticks_, 1);
  const std::chrono::duration<double, std::micro> elapsed =
      std::chrono::steady_clock::now() - start_time_;
  if (laps_ == 0) return {};
  const double us_per_tick = elapsed.count() / static_cast<double>(elapsed_ticks);
  const std::span samples(samples_.data(), std::min<std::size_t>(laps_, max_samples));
  return {.mean_us = elapsed.count() / static_cast<double>(laps_),
          .p50_us = us_per_tick * static_cast<double>(percentile(samples, 50)),
          .p99_us = us_per_tick * static_cast<double>(percentile(samples, 99))};
}

}  // namespace keel::perf
