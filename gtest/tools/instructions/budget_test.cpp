// Counts the instructions of each small-message path with callgrind, and checks its budget.
//
// A worker polls the kernel periodically, by the number of `progress` calls or by time, and that
// only adds instructions. So the minimum over many short batches is the same on a slow machine as
// on a fast one.
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <utility>

#include "support/checks.hpp"
#include "tools/program.hpp"

namespace keel::test {
namespace {

constexpr double most_excess = 0.03;
// A budget far above the count would let the gain be lost unnoticed.
constexpr double most_slack = 0.10;

// Instructions for each message, by path.
using Counts = std::map<std::string, double>;

Counts read_least_counts(const std::string& dumps) {
  constexpr std::string_view trigger = "desc: Trigger: Client Request: ";
  constexpr std::string_view total = "summary: ";
  Counts counts;
  std::ifstream file(dumps);
  std::string path;
  double messages = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(trigger)) {
      std::istringstream(line.substr(trigger.size())) >> path >> messages;
    } else if (line.starts_with(total) && !path.empty()) {
      const double count = std::stod(line.substr(total.size())) / messages;
      double& least = counts.try_emplace(std::exchange(path, {}), count).first->second;
      least = std::min(least, count);
    }
  }
  return counts;
}

Counts read_budgets() {
  Counts budgets;
  std::ifstream file(KEEL_BUDGETS);
  EXPECT_TRUE(file) << "cannot read " KEEL_BUDGETS;
  for (std::string line; std::getline(file, line);) {
    std::string toolchain;
    std::string path;
    double budget = 0;
    if (std::istringstream(line) >> toolchain >> path >> budget && toolchain == KEEL_TOOLCHAIN) {
      budgets[path] = budget;
    }
  }
  return budgets;
}

TEST(Instructions, SmallMessagesKeepToTheirBudgets) {
  KEEL_SKIP_WITHOUT(Program("/usr/bin/env", "valgrind --version").finish() == 0, "valgrind");
  const std::string dumps = fmt::format("{}keel-callgrind.{}", testing::TempDir(), getpid());
  Program run("/usr/bin/env",
              fmt::format("valgrind --tool=callgrind --instr-atstart=no --combine-dumps=yes "
                          "--callgrind-out-file={} {}",
                          dumps, KEEL_COUNTED_PATHS));
  const int status = run.finish();
  const Counts counts = read_least_counts(dumps);
  std::filesystem::remove(dumps);
  ASSERT_EQ(status, 0) << run.output();
  ASSERT_FALSE(counts.empty()) << "no counts: build again, now that valgrind's headers are there";

  std::string lines;
  for (const auto& [path, count] : counts) {
    lines += fmt::format("{} {} {:.0f}\n", KEEL_TOOLCHAIN, path, count);
  }
  fmt::print("{}", lines);
  Counts budgets = read_budgets();
  KEEL_SKIP_WITHOUT(
      !budgets.empty(),
      "budgets for this compiler and architecture: add the lines above to " KEEL_BUDGETS);
  EXPECT_EQ(counts.size(), budgets.size()) << "a path has no budget, or a budget no path";
  for (const auto& [path, count] : counts) {
    const double budget = budgets[path];
    if (count <= budget * (1 + most_excess) && count >= budget * (1 - most_slack)) continue;
    ADD_FAILURE() << fmt::format(
        "{} takes {:.0f} instructions a message, and its budget is {:.0f}. To see where, run {} "
        "under valgrind --tool=callgrind. If the change is meant, put these lines in {}:\n{}",
        path, count, budget, KEEL_COUNTED_PATHS, KEEL_BUDGETS, lines);
  }
}

}  // namespace
}  // namespace keel::test
