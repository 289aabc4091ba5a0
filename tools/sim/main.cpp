// keel-sim: checks Keel's promises on random workloads under random faults.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <fstream>
#include <nlohmann/json.hpp>

#include "keel/sim.hpp"
#include "output.hpp"
#include "sim/allocator.hpp"
#include "sim/crash_message.hpp"
#include "util/units.hpp"

namespace {

using keel::sim::Report;

constexpr int exit_violation = 1;
constexpr int exit_usage = 2;

struct Options {
  std::string program;
  std::uint64_t first_seed = 0;
  std::uint64_t seed_count = 1000;
  std::string trace_path;
  bool json = false;
  bool require_coverage = false;
  std::size_t max_violations = 10;
};

std::uint64_t parse_seed(std::string_view text) {
  if (const auto seed = keel::parse_number<std::uint64_t>(text)) return *seed;
  throw CLI::ValidationError(fmt::format("'{}' is not a seed, which is a whole number", text));
}

void set_seeds(Options& options, std::string_view range) {
  const std::size_t colon = range.find(':');
  if (colon == std::string_view::npos)
    throw CLI::ValidationError("--seeds takes A:B, as in 0:1000");
  options.first_seed = parse_seed(range.substr(0, colon));
  const std::uint64_t end = parse_seed(range.substr(colon + 1));
  if (end <= options.first_seed) {
    throw CLI::ValidationError("--seeds A:B stops before B, so B must be above A");
  }
  options.seed_count = end - options.first_seed;
}

void describe(CLI::App& app, Options& options) {
  auto* seeds = app.add_option_function<std::string>(
      "--seeds", [&](const std::string& range) { set_seeds(options, range); },
      "Run the seeds from A up to, but not including, B (default 0:1000)");
  auto* seed = app.add_option_function<std::string>(
      "--seed",
      [&](const std::string& text) {
        options.first_seed = parse_seed(text);
        options.seed_count = 1;
      },
      "Run one seed");
  seeds->type_name("A:B");
  seed->type_name("N")->excludes(seeds);
  app.add_option("--trace", options.trace_path, "Write that seed's timeline, for Perfetto")
      ->type_name("FILE")
      ->needs(seed);
  app.add_flag("--json", options.json, "Print one JSON object a line, with the totals last");
  app.add_flag("--require-coverage", options.require_coverage,
               "Fail unless every transition of every state machine is taken");
  app.add_option("--max-violations", options.max_violations, "Stop after this many (default 10)")
      ->check(CLI::PositiveNumber);
}

std::string replay_command(const Options& options, std::uint64_t seed) {
  return fmt::format("{0} --seed {1} --trace seed-{1}.json", options.program, seed);
}

void print_violation(const Options& options, const Report::Violation& violation) {
  const std::string replay = replay_command(options, violation.seed);
  if (options.json) {
    const nlohmann::ordered_json line{
        {"seed", violation.seed}, {"violation", violation.message}, {"replay", replay}};
    fmt::print("{}\n", line.dump());
  } else {
    fmt::print("seed {}: {}\n  replay: {}\n", violation.seed, violation.message, replay);
  }
  keel::tools::flush_output();
}

Report run_seeds(const Options& options, std::ostream* trace) {
  Report report;
  keel::tools::install_crash_handlers();
  while (report.seeds < options.seed_count && report.violations.size() < options.max_violations) {
    const std::uint64_t seed = options.first_seed + report.seeds;
    keel::tools::set_crash_message(fmt::format("seed {}: crashed or hung\n  replay: {}\n", seed,
                                               replay_command(options, seed)));
    const std::size_t known = report.violations.size();
    keel::sim::check_seed(seed, report, trace);
    if (report.violations.size() > known) print_violation(options, report.violations.back());
  }
  keel::tools::set_crash_message({});
  return report;
}

// Returns true if the run has passed.
bool print_totals(const Options& options, const Report& report, double seconds) {
  std::size_t covered = 0;
  for (const Report::Transition& transition : report.transitions) {
    if (transition.taken != 0) {
      ++covered;
    } else if (options.require_coverage) {
      fmt::print(stderr, "never taken: {}\n", transition.name);
    }
  }
  if (options.json) {
    const nlohmann::ordered_json totals{{"seeds", report.seeds},
                                        {"violations", report.violations.size()},
                                        {"operations", report.operations},
                                        {"faults", report.faults},
                                        {"failed_allocations", keel::tools::failed_allocations()},
                                        {"stale_dropped", report.stale_dropped},
                                        {"transitions_covered", covered},
                                        {"transitions_total", report.transitions.size()}};
    fmt::print("{}\n", totals.dump());
  } else {
    fmt::print(
        "{} seeds in {:.1f} s: {} violations, {} operations, {} faults, {} failed allocations, "
        "{} stale packets dropped, {} of {} transitions\n",
        report.seeds, seconds, report.violations.size(), report.operations, report.faults,
        keel::tools::failed_allocations(), report.stale_dropped, covered,
        report.transitions.size());
  }
  return report.violations.empty() &&
         (!options.require_coverage || covered == report.transitions.size());
}

int cannot_write(const Options& options) {
  fmt::print(stderr, "keel-sim: cannot write the trace to '{}'\n", options.trace_path);
  return exit_usage;
}

int run(int count, char** arguments) {
  Options options;
  options.program = count > 0 ? arguments[0] : "keel-sim";
  CLI::App app("Checks Keel's promises on random workloads under random faults.", "keel-sim");
  describe(app, options);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : exit_usage;
  }

  std::ofstream trace;
  if (!options.trace_path.empty()) trace.open(options.trace_path);
  if (!trace) return cannot_write(options);

  const auto start = std::chrono::steady_clock::now();
  const Report report = run_seeds(options, trace.is_open() ? &trace : nullptr);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const bool passed = print_totals(options, report, elapsed.count());
  if (trace.is_open()) trace.close();
  if (!trace) return cannot_write(options);
  return passed ? 0 : exit_violation;
}

}  // namespace

int main(int count, char** arguments) {
  keel::tools::reserve_closed_streams();
  try {
    const int status = run(count, arguments);
    keel::tools::flush_output();
    return status;
  } catch (const std::exception& error) {
    (void)std::fprintf(stderr, "keel-sim: %s\n", error.what());
    return exit_usage;
  }
}
