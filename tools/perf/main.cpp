// keel-perf: runs one side of a measurement, or both.
#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <stdexcept>

#include "perf/benchmarks.hpp"
#include "perf/options.hpp"
#include "perf/process.hpp"
#include "perf/report.hpp"
#include "perf/session.hpp"

namespace keel::perf {
namespace {

Settings settings_for(const Options& options) {
  Settings settings;
  // Asking for shared memory leaves the default, in which it comes first.
  if (options.transport == "shm") settings.push_back({"transports", "shm,tcp"});
  if (options.transport == "tcp") settings.push_back({"transports", "tcp"});
  if (!options.listen && !options.connect) settings.push_back({"tcp_interfaces", "lo"});
  return settings;
}

bool on_separate_cpus(const Options& options) {
  return !options.cpus.empty() && options.cpus.front() != options.cpus.back();
}

void run_plan(Session& session, const Plan& plan, const Options& options) {
  if (!options.transport.empty() && session.transport() != options.transport) {
    throw std::runtime_error(
        fmt::format("the connection uses {}, not {}: check the other side's host and --transport",
                    session.transport(), options.transport));
  }
  const Benchmark& benchmark = find_benchmark(plan.test);
  std::optional<Report> report;
  if (session.is_initiator()) report.emplace(benchmark, session.transport(), options.json);
  for (const Step& step : steps_of(plan)) {
    const Timing timing = benchmark.run(session, step);
    // A result counts only once the other side has found nothing wrong.
    session.barrier();
    session.release_memory();
    if (report) report->add(step.size_bytes, timing);
  }
  session.finish();
}

void initiate(const Options& options, std::string_view host_port) {
  if (!options.cpus.empty()) pin_to_cpu(options.cpus.front());
  Session session(settings_for(options), on_separate_cpus(options));
  session.connect(host_port, options.plan);
  run_plan(session, options.plan, options);
}

void respond(const Options& options, std::string_view host_port, const AnnouncePort& announce) {
  if (!options.cpus.empty()) pin_to_cpu(options.cpus.back());
  Session session(settings_for(options), on_separate_cpus(options));
  announce(session.listen(host_port));
  const Plan plan = session.accept();
  if (plan.test != options.plan.test) {
    throw std::runtime_error(fmt::format("the other side runs {}, not {}: give both the same test",
                                         plan.test, options.plan.test));
  }
  if (options.plan.verify && !plan.verify) {
    throw std::runtime_error("the other side sends nothing to verify: give it --verify too");
  }
  run_plan(session, plan, options);
}

// Returns the exit status.
template <class Action>
int report_errors(std::string_view who, Action action) {
  try {
    action();
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", who, error.what());
    return EXIT_FAILURE;
  }
}

void run_both_sides(const Options& options) {
  Child child([&](const AnnouncePort& announce) {
    return report_errors("keel-perf (listening side)",
                         [&] { respond(options, "127.0.0.1:0", announce); });
  });
  try {
    initiate(options, fmt::format("127.0.0.1:{}", child.port()));
  } catch (const std::exception& error) {
    // The child may know the cause, and needs a moment to print it.
    const std::string fate = child.finish(std::chrono::seconds(1));
    if (fate.empty()) throw;
    throw std::runtime_error(fmt::format("{}; the listening side {}", error.what(), fate));
  }
  const std::string fate = child.finish(std::chrono::seconds(30));
  if (!fate.empty()) throw std::runtime_error("the listening side " + fate);
}

void run(const Options& options) {
  if (options.connect) {
    initiate(options, *options.connect);
  } else if (options.listen) {
    respond(options, *options.listen, [](std::uint16_t port) {
      fmt::print(stderr, "keel-perf: listening on port {}\n", port);
    });
  } else {
    run_both_sides(options);
  }
}

}  // namespace
}  // namespace keel::perf

int main(int argc, char** argv) {
  return keel::perf::report_errors("keel-perf", [&] {
    if (const auto options = keel::perf::parse_options(argc, argv)) keel::perf::run(*options);
  });
}
