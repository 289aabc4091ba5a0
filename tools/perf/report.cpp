// Derives each figure from the time of one message, and formats it.
#include "perf/report.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <system_error>

namespace keel::perf {
namespace {

void flush_output() {
  if (std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the results");
  }
}

}  // namespace

Report::Report(const Benchmark& benchmark, std::string_view transport, bool json)
    : benchmark_(benchmark), transport_(transport), json_(json) {
  if (json_) return;
  fmt::print("{:<8} {:<9} {:>10} {:>11} {:>10} {:>10} {:>10} {:>11}\n", "test", "transport",
             "bytes", "latency µs", "p50 µs", "p99 µs", "MiB/s", "messages/s");
  flush_output();
}

void Report::add(std::size_t size_bytes, const Timing& iteration) const {
  const double latency_us = iteration.mean_us / benchmark_.legs;
  const double p50_us = iteration.p50_us / benchmark_.legs;
  const double p99_us = iteration.p99_us / benchmark_.legs;
  const double messages_per_s = 1e6 / latency_us;
  const double bandwidth_mib_s = messages_per_s * static_cast<double>(size_bytes) / (1 << 20);
  if (json_) {
    const nlohmann::ordered_json line = {{"test", benchmark_.name},
                                         {"transport", transport_},
                                         {"size", size_bytes},
                                         {"latency_us", latency_us},
                                         {"p50_us", p50_us},
                                         {"p99_us", p99_us},
                                         {"bandwidth_mib_s", bandwidth_mib_s},
                                         {"messages_per_s", messages_per_s}};
    fmt::print("{}\n", line.dump());
  } else {
    fmt::print("{:<8} {:<9} {:>10} {:>11.3f} {:>10.3f} {:>10.3f} {:>10.1f} {:>11.0f}\n",
               benchmark_.name, transport_, size_bytes, latency_us, p50_us, p99_us, bandwidth_mib_s,
               messages_per_s);
  }
  flush_output();
}

}  // namespace keel::perf
