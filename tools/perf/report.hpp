// Prints results, as a table or as one JSON object a line.
#pragma once

#include <cstddef>
#include <string_view>

#include "perf/benchmarks.hpp"
#include "perf/stopwatch.hpp"

namespace keel::perf {

class Report {
 public:
  /// Prints the table's heading.
  Report(const Benchmark& benchmark, std::string_view transport, bool json);

  void add(std::size_t size_bytes, const Timing& iteration) const;

 private:
  const Benchmark& benchmark_;
  std::string_view transport_;
  bool json_;
};

}  // namespace keel::perf
