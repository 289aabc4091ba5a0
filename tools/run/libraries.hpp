// Finds the libraries that belong to this copy of keel-run, in a build tree or an installed one.
#pragma once

#include <optional>
#include <string>

namespace keel::run {

/// Absolute paths. A part that was not built has none.
struct Libraries {
  std::string tool;  ///< keel-run itself
  std::string directory;
  std::string use_check;
  std::string redirect;
  std::optional<std::string> drop_in;
  std::optional<std::string> provider_directory;
};

/// Throws if there are none, or if their path cannot pass through `LD_PRELOAD` and a remote shell.
Libraries find_libraries();

}  // namespace keel::run
