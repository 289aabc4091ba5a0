// keel-perf's tests of growth and of the machine's limits, each in a tiny form.
#include <fmt/core.h>

#include <csignal>
#include <fstream>
#include <map>

#include "tools/perf.hpp"

namespace keel::test {
namespace {

class PerfGrowth : public testing::TestWithParam<std::string> {
 protected:
  using Findings = std::map<std::string, nlohmann::json>;

  static Findings run(const std::string& arguments) {
    Findings findings;
    Perf perf(fmt::format("{} --json --transport {}", arguments, GetParam()));
    for (const nlohmann::json& line : perf.results()) {
      EXPECT_EQ(line.at("transport"), GetParam());
      EXPECT_TRUE(line.at("figure").is_number()) << line;
      findings[line.at("case")] = line;
    }
    return findings;
  }

  // Checks the result of a case that has run for two rounds.
  static void expect_paired(const nlohmann::json& finding, std::uint64_t checked_per_round) {
    SCOPED_TRACE(finding.dump());
    EXPECT_EQ(finding.at("checked"), 2 * checked_per_round);
    const std::vector<double> figures = finding.at("figures");
    const std::vector<double> baselines = finding.at("baselines");
    ASSERT_EQ(figures.size(), 2U);
    ASSERT_EQ(baselines.size(), 2U);
    EXPECT_GT(finding.at("ratio"), 0);
    EXPECT_DOUBLE_EQ(finding.at("figure"), (figures[0] + figures[1]) / 2);
    EXPECT_DOUBLE_EQ(finding.at("ratio"),
                     (figures[0] / baselines[0] + figures[1] / baselines[1]) / 2);
  }

  static void expect_cases(const std::string& arguments,
                           const std::map<std::string, std::uint64_t>& checked_per_round) {
    const Findings findings = run(arguments + " --rounds 2");
    EXPECT_EQ(findings.size(), checked_per_round.size());
    for (const auto& [name, checked] : checked_per_round) expect_paired(findings.at(name), checked);
  }
};

TEST_P(PerfGrowth, MatchesEveryMessageUnderEachMask) {
  std::map<std::string, std::uint64_t> cases = {{"unexpected-fetched", 95}};
  for (const char* queue : {"posted", "unexpected"}) {
    for (const char* mask : {"exact", "any-source", "any-tag", "mixed"}) {
      cases[fmt::format("{}-{}", queue, mask)] = 95;
    }
  }
  expect_cases("match --count 95", cases);
}

TEST_P(PerfGrowth, RunsPingPongsAmongIdlePeersWithDeadlinesAndInThreads) {
  expect_cases("idle-peers --count 12 --iters 10", {{"latency", 10}});
  expect_cases("unexpected --iters 10", {{"latency", 10}});
  expect_cases("deadlines --iters 10", {{"latency", 10}});
  expect_cases("threads --iters 10",
               {{"two-threads", 10}, {"side-by-side", 10}, {"thread-safe", 10}});
}

TEST_P(PerfGrowth, ConnectsAndExchangesAmongMany) {
  expect_cases("connect --count 20", {{"addresses", 20}, {"listener", 20}});
  expect_cases("all-to-all --count 8 --iters 1", {{"2-processes", 16}, {"8-processes", 7}});
}

TEST_P(PerfGrowth, MeasuresTheMemoryOfPeersAndAddresses) {
  const Findings findings = run("peer-memory --count 20 --iters 2");
  EXPECT_EQ(findings.at("peer").at("checked"), 20);
  EXPECT_GT(findings.at("peer").at("figure"), 0);
  EXPECT_TRUE(findings.at("peer").at("ratio").is_null());
  EXPECT_EQ(findings.at("peer-after-traffic").at("checked"), 20);
  EXPECT_EQ(findings.at("address").at("checked"), 200);
}

TEST_P(PerfGrowth, TheSharesOfAnIncastAddUp) {
  const Findings findings = run("incast --count 2 --iters 300");
  const double least = findings.at("least-share").at("figure");
  const double greatest = findings.at("greatest-share").at("figure");
  EXPECT_LE(least, greatest);
  EXPECT_EQ(least + greatest, 600);
  EXPECT_EQ(findings.at("memory").at("checked"), 600);
}

TEST_P(PerfGrowth, RunsAPingPongBesideATransfer) {
  const Findings findings = run("beside-bulk --count 2 --rounds 1");
  EXPECT_GT(findings.at("p99").at("checked"), 0);
  EXPECT_GE(findings.at("longest").at("figure"), findings.at("p99").at("figure"));
}

TEST_P(PerfGrowth, SleepsAndWakes) {
  const Findings findings = run("wake --iters 12 --rounds 2");
  expect_paired(findings.at("both-sleep"), 12);
  expect_paired(findings.at("after-pause"), 4);
  EXPECT_GE(findings.at("idle").at("figure"), 0);
}

INSTANTIATE_TEST_SUITE_P(All, PerfGrowth, testing::Values("shm", "tcp"),
                         [](const auto& row) { return row.param; });

TEST(PerfProcessGroup, EndsWhenOneOfItsProcessesIsKilled) {
  Perf perf("deadlines --iters 100000000000");
  pid_t child = 0;
  while (child == 0) {
    std::ifstream(fmt::format("/proc/{0}/task/{0}/children", perf.pid())) >> child;
  }
  kill(child, SIGKILL);
  perf.expect_failure("process 0 of the test was ended by signal 9");
}

TEST(PerfLimits, EachGivesItsFiguresWithNoTransport) {
  for (const char* test : {"hop-lat", "socket-lat", "socket-bw --size 1M", "memcpy-bw --size 1M"}) {
    const auto results = Perf(fmt::format("{} --iters 10 --json", test)).results();
    ASSERT_EQ(results.size(), 1U) << test;
    EXPECT_EQ(results[0].at("transport"), "none");
    EXPECT_GT(results[0].at("bandwidth_mib_s"), 0);
  }
}

}  // namespace
}  // namespace keel::test
