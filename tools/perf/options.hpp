// keel-perf's command line.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "keel/context.hpp"
#include "perf/plan.hpp"

namespace keel::perf {

struct Options {
  Plan plan;
  /// Empty for Keel's own choice.
  std::string transport;
  /// The initiator runs on the first CPU, and the responder on the last. Empty for no pinning.
  std::vector<unsigned> cpus;
  std::optional<std::string> listen;
  std::optional<std::string> connect;
  bool json = false;
  /// For the tests of growth.
  std::optional<std::size_t> count;
  std::optional<std::size_t> rounds;
};

/// The settings that make workers use `transport`, which may be empty.
[[nodiscard]] Settings settings_for(const std::string& transport, bool on_loopback);

/// Returns nothing after printing the help or the version. Throws if the command line is wrong.
[[nodiscard]] std::optional<Options> parse_options(int argc, const char* const* argv);

}  // namespace keel::perf
