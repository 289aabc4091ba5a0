// What to start on one host. It reaches another host on the remote shell's standard input, since a
// command line would show the launcher's address to every user there.
#pragma once

#include <string>
#include <vector>

#include "gaspi_run/options.hpp"

namespace keel::run {

struct LaunchSpec {
  std::vector<unsigned> ranks;
  std::string directory;
  Words command;
  Words first_command;
  Words environment;
};

[[nodiscard]] std::string pack_spec(const LaunchSpec& spec);
/// Reads no further than the end of the spec.
LaunchSpec read_spec(int descriptor);

}  // namespace keel::run
