// The tests that time one kind of operation, size by size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "perf/plan.hpp"
#include "perf/process.hpp"
#include "perf/stopwatch.hpp"

namespace keel::perf {

class Session;

struct Benchmark {
  std::string_view name;
  std::string_view summary;
  /// The default window. A test with a window of one can have no other.
  std::size_t window;
  /// The default number of iterations at small sizes.
  std::uint64_t iterations;
  /// The messages that make up one iteration: two for a round trip.
  unsigned legs;
  /// Runs on both sides. The initiator's timing is the result.
  Timing (*run)(Session& session, const Step& step);
  /// In place of `run`, for a limit of the machine.
  Timing (*run_bare)(const Step& step, const CpuPair& cpus) = nullptr;
};

[[nodiscard]] std::span<const Benchmark> benchmarks() noexcept;

/// Throws if there is none of that name.
[[nodiscard]] const Benchmark& find_benchmark(std::string_view name);

}  // namespace keel::perf
