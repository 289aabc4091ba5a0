// The growth tests, which measure how cost grows with the work: their parameters and results.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "perf/process.hpp"

namespace keel::perf {

/// One case of a test. The two lists have a value for each round. A case that is compared with a
/// fixed limit may have no baseline.
struct Measurement {
  std::string name;
  std::string_view unit;
  std::vector<double> figures{};
  std::vector<double> baselines{};
  /// How many messages or objects were measured. Each of them has been checked.
  std::uint64_t checked = 0;
};

struct GrowthConfig {
  std::string transport;
  CpuPair cpus{};
  /// How much work there is: entries, peers or processes, as the test's summary says.
  std::size_t count = 0;
  std::uint64_t iterations = 0;
  std::size_t rounds = 0;
  std::function<void(const Measurement&)> report;
};

struct GrowthTest {
  std::string_view name;
  std::string_view summary;
  /// The defaults. A test takes no option whose default is zero.
  std::size_t count;
  std::uint64_t iterations;
  std::size_t rounds;
  void (*run)(const GrowthConfig& config);
};

[[nodiscard]] std::span<const GrowthTest> growth_tests() noexcept;
/// Null if there is none of that name.
[[nodiscard]] const GrowthTest* find_growth_test(std::string_view name) noexcept;

struct Sample {
  double value = 0;
  std::uint64_t checked = 0;
};
using Sampler = std::function<Sample()>;

/// Samples both in each round. The order alternates, so that drift affects both alike.
[[nodiscard]] Measurement alternate(const GrowthConfig& config, std::string name,
                                    std::string_view unit, const Sampler& figure,
                                    const Sampler& baseline);

using Clock = std::chrono::steady_clock;

[[nodiscard]] inline double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

void match_in_deep_queues(const GrowthConfig& config);
void ping_pong_unexpected(const GrowthConfig& config);
void ping_pong_among_idle_peers(const GrowthConfig& config);
void measure_peer_memory(const GrowthConfig& config);
void connect_many(const GrowthConfig& config);
void exchange_all_to_all(const GrowthConfig& config);
void send_to_slow_receiver(const GrowthConfig& config);
void ping_pong_beside_bulk(const GrowthConfig& config);
void wake_from_sleep(const GrowthConfig& config);
void ping_pong_in_threads(const GrowthConfig& config);
void ping_pong_with_deadlines(const GrowthConfig& config);

}  // namespace keel::perf
