// Runs keel-perf, and reads its results.
#pragma once

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "tools/program.hpp"

namespace keel::test {

class Perf : public Program {
 public:
  explicit Perf(const std::string& arguments);

  std::string await_address() { return "127.0.0.1:" + await_line("listening on port ").value(); }

  std::vector<nlohmann::json> results() {
    EXPECT_EQ(finish(), 0) << output();
    std::vector<nlohmann::json> objects;
    std::istringstream lines(output());
    for (std::string line; std::getline(lines, line);) {
      objects.push_back(nlohmann::json::parse(line));
    }
    return objects;
  }

  void expect_failure(std::string_view cause) {
    EXPECT_EQ(finish(), 1) << output();
    EXPECT_NE(output().find(cause), std::string::npos) << output();
  }
};

}  // namespace keel::test
