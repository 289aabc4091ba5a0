// Reads a machine file: a line for each rank, which names its host.
#pragma once

#include <string>
#include <vector>

namespace keel::run {

inline constexpr unsigned max_ranks = 65'535;

/// Each rank's host. A line may also be `HOST:COUNT` or `HOST slots=COUNT`, and `#` starts a
/// comment. It throws an exception that names the line.
std::vector<std::string> read_machine_file(const std::string& path);

/// Whether ranks on that host need no remote shell.
[[nodiscard]] bool is_this_host(const std::string& host);

}  // namespace keel::run
