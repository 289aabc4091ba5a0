// Each tool, with a standard output that cannot be written.
#include <gtest/gtest.h>

#include <filesystem>
#include <initializer_list>

#include "tools/program.hpp"

namespace keel::test {
namespace {

void expect_lost_output_to_fail(const char* tool, std::initializer_list<const char*> uses) {
  const std::string path = std::filesystem::path(KEEL_PERF).replace_filename(tool);
  for (const char* arguments : uses) {
    for (const auto output : {Program::Output::full_device, Program::Output::closed}) {
      Program program(path, arguments, output);
      const int status = program.finish();
      SCOPED_TRACE(std::string(arguments) + ": " + program.output());
      EXPECT_TRUE(status == 1 || status == 2) << status;
      EXPECT_NE(program.output().find("cannot write"), std::string::npos);
    }
  }
}

TEST(LostOutput, FailsKeelInfo) {
  expect_lost_output_to_fail("keel-info", {"", "--json", "--help", "--version"});
}

TEST(LostOutput, FailsKeelPerf) {
  expect_lost_output_to_fail(
      "keel-perf", {"--help", "--version", "tag-lat --iters 1 --json", "memcpy-bw --iters 1",
                    "deadlines --iters 1 --rounds 1 --json"});
}

TEST(LostOutput, FailsKeelSim) {
  expect_lost_output_to_fail("keel-sim", {"--help", "--seed 1", "--seed 1 --json"});
}

#ifdef KEEL_HAS_GASPI_RUN
TEST(LostOutput, FailsGaspiRun) {
  expect_lost_output_to_fail("gaspi_run", {"--help", "--list -n 2"});
}
#endif

}  // namespace
}  // namespace keel::test
