// What to start on one host. It reaches another host on the remote shell's standard input, since a
// command line would show the launcher's address to every user there.
#pragma once

#include <string>
#include <vector>

#include "gaspi_run/options.hpp"

namespace keel::run {

struct Order {
  std::vector<unsigned> ranks;
  std::string directory;
  Words command;
  Words first_command;
  Words environment;
};

[[nodiscard]] std::string pack_order(const Order& order);
/// Reads no further than the order's end.
Order read_order(int descriptor);

}  // namespace keel::run
