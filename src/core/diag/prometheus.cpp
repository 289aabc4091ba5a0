// Writes metrics in Prometheus's text format, which wants all the samples of a name together.
#include <fmt/core.h>

#include <map>

#include "base/text.hpp"
#include "keel/metrics.hpp"

namespace keel {
namespace {

// An empty label means the same as none.
std::string label(std::string_view name, std::string_view value) {
  if (value.empty() || !detail::is_plain_text(value)) return {};
  std::string text = fmt::format(",{}=\"", name);
  for (const char each : value) {
    if (each == '\\' || each == '"') text += '\\';
    text += each;
  }
  return text + '"';
}

// The lines of each metric, by its name.
using Families = std::map<std::string, std::string>;

void add_samples(Families& families, std::string_view scope, const std::string& labels,
                 const std::vector<Counter>& counters) {
  for (const Counter& counter : counters) {
    const std::string name =
        fmt::format("keel_{}_{}{}", scope, counter.name, counter.is_gauge ? "" : "_total");
    std::string& lines = families[name];
    if (lines.empty()) {
      lines = fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, counter.help,
                          counter.is_gauge ? "gauge" : "counter");
    }
    lines +=
        fmt::format("{}{{{}}} {}\n", name, labels.substr(labels.empty() ? 0 : 1), counter.value);
  }
}

}  // namespace

std::string to_prometheus(std::span<const Metrics> workers) {
  Families families;
  for (const Metrics& worker : workers) {
    const std::string labels = label("worker_id", worker.id) + label("worker", worker.name);
    add_samples(families, "worker", labels, worker.counters);
    for (const EndpointMetrics& each : worker.endpoints) {
      const std::string id = fmt::format("{:x}", static_cast<std::uint64_t>(each.endpoint));
      add_samples(families, "endpoint",
                  labels + label("endpoint_id", id) + label("endpoint", each.name) +
                      label("remote", each.remote),
                  each.counters);
    }
  }
  std::string text;
  for (const auto& [name, lines] : families) text += lines;
  return text;
}

}  // namespace keel
