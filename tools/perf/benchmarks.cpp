// The table of tests.
#include "perf/benchmarks.hpp"

#include <fmt/core.h>

#include <array>
#include <stdexcept>

#include "perf/bare.hpp"
#include "perf/memory.hpp"
#include "perf/messages.hpp"

namespace keel::perf {
namespace {

constexpr std::array benchmark_table = {
    Benchmark{"tag-lat", "tagged messages, back and forth", 1, 20'000, 2, tag_latency},
    Benchmark{"tag-bw", "tagged messages, in a stream", 32, 500'000, 1, tag_bandwidth},
    Benchmark{"am-lat", "active messages, back and forth", 1, 20'000, 2, active_latency},
    Benchmark{"am-bw", "active messages, in a stream", 32, 500'000, 1, active_bandwidth},
    Benchmark{"put-lat", "puts, back and forth", 1, 20'000, 2, put_latency},
    Benchmark{"put-bw", "puts, in a stream", 32, 500'000, 1, put_stream},
    Benchmark{"get-lat", "gets, one at a time", 1, 20'000, 1, get_stream},
    Benchmark{"get-bw", "gets, in a stream", 32, 500'000, 1, get_stream},
    Benchmark{"fadd-lat", "fetch-and-adds, one at a time", 1, 20'000, 1, fetch_add_stream},
    Benchmark{"hop-lat", "no library: a cache line each way", 1, 500'000, 2, nullptr, bare_hop},
    Benchmark{"socket-lat", "no library: spinning on TCP, back and forth", 1, 20'000, 2, nullptr,
              bare_socket_latency},
    Benchmark{"socket-bw", "no library: spinning on TCP, in a stream", 1, 100'000, 1, nullptr,
              bare_socket_bandwidth},
    Benchmark{"memcpy-bw", "no library: copies on one core", 1, 500'000, 1, nullptr, bare_copy},
};

}  // namespace

std::span<const Benchmark> benchmarks() noexcept { return benchmark_table; }

const Benchmark& find_benchmark(std::string_view name) {
  for (const Benchmark& benchmark : benchmark_table) {
    if (benchmark.name == name) return benchmark;
  }
  throw std::runtime_error(fmt::format("there is no test '{}': --help lists them", name));
}

}  // namespace keel::perf
