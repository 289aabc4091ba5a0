// Reads numbers, sizes, times and lists as people type them, whatever the locale.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/operations.hpp"

namespace keel::inline util {

[[nodiscard]] inline bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char letter) { return letter < 128; });
}

/// `text` without the white space around it.
[[nodiscard]] inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view white_space = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(white_space), text.size()));
  return text.substr(0, text.find_last_not_of(white_space) + 1);
}

/// Also removes quotes, which a container's file of variables passes on where a shell would not.
[[nodiscard]] inline std::string_view unwrapped(std::string_view typed) {
  const std::string_view text = trimmed(typed);
  const bool is_quoted =
      text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return is_quoted ? trimmed(text.substr(1, text.size() - 2)) : text;
}

/// The same as `unwrapped`, in lower case.
[[nodiscard]] inline std::string normalised(std::string_view text) {
  std::string result(unwrapped(text));
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

/// The words between commas, semicolons or white space.
[[nodiscard]] inline std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(",; \t\r\n"), text.size());
    if (end > 0) words.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return words;
}

/// Empty unless all of `text` is a whole number that fits an `Integer`.
template <class Integer = unsigned>
[[nodiscard]] std::optional<Integer> parse_number(std::string_view text, int base = 10) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

struct Unit {
  std::string_view name;  // as it is printed
  std::string_view spellings;
  std::uint64_t factor;
};

// Each table starts with its largest unit.
inline constexpr Unit size_units[] = {{"TiB", "t tb ti tib", 1ULL << 40},
                                      {"GiB", "g gb gi gib", 1ULL << 30},
                                      {"MiB", "m mb mi mib", 1ULL << 20},
                                      {"KiB", "k kb ki kib", 1ULL << 10},
                                      {"", "b byte bytes", 1}};
inline constexpr Unit time_units[] = {{"h", "h hour hours", 3'600'000'000'000},
                                      {"min", "m min mins minute minutes", 60'000'000'000},
                                      {"s", "s sec secs second seconds", 1'000'000'000},
                                      {"ms", "ms msec", 1'000'000},
                                      {"us", "us \u00b5s \u03bcs usec", 1'000},
                                      {"ns", "ns", 1}};

/// Returns a count of the smallest unit. Only zero, or a unit with no name, may omit the unit.
inline std::optional<std::uint64_t> parse_quantity(std::string_view typed,
                                                   std::span<const Unit> units) {
  const std::string text = normalised(typed);
  const char* const last = text.data() + text.size();
  double number = 0;
  const auto [end, failure] = std::from_chars(text.data(), last, number);
  if (failure != std::errc() || !std::isfinite(number) || number < 0) return std::nullopt;
  const std::string suffix = normalised({end, last});
  double factor = suffix.empty() && (units.back().name.empty() || number == 0) ? 1 : 0;
  for (const Unit& unit : units) {
    if (std::ranges::count(split_list(unit.spellings), suffix) > 0)
      factor = static_cast<double>(unit.factor);
  }
  constexpr double largest = 0x1p62;
  if (factor == 0 || number * factor > largest) return std::nullopt;
  // "4.096" is a fraction of a byte to some, and four thousand to others. So is "4.000".
  const std::string_view digits(text.data(), end);
  const bool may_be_grouped = digits.size() > 4 && digits[digits.size() - 4] == '.' &&
                              digits.find('e') == std::string_view::npos;
  if (factor == 1 && (may_be_grouped || number != std::floor(number))) return std::nullopt;
  return static_cast<std::uint64_t>(std::round(number * factor));
}

/// Uses the largest unit that leaves a whole number, as in "64KiB", "1500ms" or "0".
inline std::string format_quantity(std::uint64_t number, std::span<const Unit> units) {
  if (number == 0) return "0";
  const Unit& unit =
      *std::ranges::find_if(units, [&](const Unit& each) { return number % each.factor == 0; });
  return std::to_string(number / unit.factor).append(unit.name);
}

/// "4096", "64k", "64 KiB", "1.5MB". Every prefix is a power of 1024.
[[nodiscard]] inline std::optional<std::uint64_t> parse_size(std::string_view text) {
  return parse_quantity(text, size_units);
}

/// "1.5s", "100 ms", "2min".
[[nodiscard]] inline std::optional<Duration> parse_duration(std::string_view text) {
  const auto time_ns = parse_quantity(text, time_units);
  return time_ns ? std::optional(Duration(*time_ns)) : std::nullopt;
}

[[nodiscard]] inline std::string format_size(std::uint64_t size_bytes) {
  return format_quantity(size_bytes, size_units);
}

[[nodiscard]] inline std::string format_duration(Duration time) {
  return format_quantity(time.count(), time_units);
}

}  // namespace keel::inline util
