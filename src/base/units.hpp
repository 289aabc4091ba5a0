// Reads sizes, times and lists as people type them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "keel/operations.hpp"

namespace keel::detail {

/// Without the white space and the quotes around it.
[[nodiscard]] std::string unwrapped(std::string_view typed);
/// The same, in lower case.
[[nodiscard]] std::string normalised(std::string_view text);

/// "4096", "64k", "64 KiB", "1.5MB". Every prefix is a power of 1024.
[[nodiscard]] std::optional<std::uint64_t> parse_size(std::string_view text);

/// "1.5s", "100 ms", "2min". Only zero may go without a unit.
[[nodiscard]] std::optional<Duration> parse_duration(std::string_view text);

/// In the largest unit that leaves a whole number, such as "64KiB", "1500ms" or "0".
[[nodiscard]] std::string format_size(std::uint64_t size_bytes);
[[nodiscard]] std::string format_duration(Duration time);

/// The words between commas, semicolons or white space.
[[nodiscard]] std::vector<std::string> split_list(std::string_view text);

}  // namespace keel::detail
