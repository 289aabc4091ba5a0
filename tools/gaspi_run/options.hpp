// The command line.
#pragma once

#include <string>
#include <vector>

namespace keel::run {

using Words = std::vector<std::string>;

struct Options {
  /// One for each rank.
  Words hosts;
  Words command;
  /// What rank 0 runs.
  Words first_command;
  Words remote_shell;
  /// `NAME=VALUE`, for every rank.
  Words environment;
  bool only_lists = false;
  /// This process starts another launcher's ranks on this host.
  bool is_agent = false;
};

/// It exits after `--help`, and throws an exception for a mistake.
Options parse_options(int argc, char** argv);

}  // namespace keel::run
