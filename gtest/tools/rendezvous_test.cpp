// keel-perf's tests under settings that make every send wait for its receive.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include "tools/program.hpp"

namespace keel::test {
namespace {

class PerfWithoutEagerSends : public testing::TestWithParam<std::string> {
 protected:
  static void expect_success(const std::string& test) {
    Program perf("env", fmt::format("KEEL_UNEXPECTED_BYTES=0 KEEL_SHM_EAGER_LIMIT=0 "
                                    "KEEL_TCP_EAGER_LIMIT=0 {} {} --transport {}",
                                    KEEL_PERF, test, GetParam()));
    EXPECT_EQ(perf.finish(), 0) << test << ": " << perf.output();
  }
};

TEST_P(PerfWithoutEagerSends, FinishesEachBenchmark) {
  for (const char* test : {"tag-lat", "tag-bw", "am-lat", "am-bw", "put-lat", "put-bw", "get-lat",
                           "get-bw", "fadd-lat"}) {
    expect_success(fmt::format("{} --iters 40 --verify", test));
  }
}

TEST_P(PerfWithoutEagerSends, FinishesEachTestOfGrowth) {
  for (const char* test : {"match --count 25", "unexpected --iters 2", "deadlines --iters 2",
                           "idle-peers --count 3 --iters 2", "threads --iters 2", "wake --iters 2",
                           "all-to-all --count 3 --iters 1", "beside-bulk --count 1"}) {
    expect_success(fmt::format("{} --rounds 1", test));
  }
  expect_success("peer-memory --count 3 --iters 1");
  expect_success("incast --count 2 --iters 20");
}

INSTANTIATE_TEST_SUITE_P(All, PerfWithoutEagerSends, testing::Values("shm", "tcp"),
                         [](const auto& row) { return row.param; });

}  // namespace
}  // namespace keel::test
