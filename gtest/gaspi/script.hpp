// Runs shell commands in a directory of their own, as a user of the tools would.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

#include "tools/program.hpp"

namespace keel::test {

/// Scripts have `$RUN`, `$STENCIL`, `$LIBRARY` and `$SOURCE`.
class GaspiScript : public testing::Test {
 protected:
  GaspiScript() {
    EXPECT_NE(mkdtemp(directory.data()), nullptr);
    setenv("RUN", KEEL_GASPI_RUN, 1);
    setenv("STENCIL", KEEL_STENCIL, 1);
    setenv("LIBRARY", KEEL_GASPI_LIBRARY, 1);
    setenv("SOURCE", KEEL_SOURCE_DIR, 1);
  }
  ~GaspiScript() override { std::filesystem::remove_all(directory); }

  void write(const std::string& name, const std::string& text) const {
    std::ofstream(directory + '/' + name) << text;
  }

  void start(const std::string& script) {
    write("script", "set -e; cd " + directory + '\n' + script);
    program.emplace("sh", directory + "/script");
  }

  /// Returns the output, once nothing that the script has started is left.
  std::string run(const std::string& script, int status = 0) {
    start(script);
    EXPECT_EQ(program->finish(), status) << script << '\n' << program->output();
    return program->output();
  }

  /// Whether to skip the test, which in CI is a failure.
  bool lacks(const std::string& tool) {
    if (!run("command -v " + tool + " || true").empty()) return false;
    EXPECT_EQ(std::getenv("CI"), nullptr) << tool << " is missing";
    return true;
  }

  std::string directory = "/tmp/keel-gaspi-XXXXXX";
  std::optional<Program> program;
};

using GaspiScriptHeavy = GaspiScript;

}  // namespace keel::test
