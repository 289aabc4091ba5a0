// Parses a number and its unit, whatever the locale.
#include "base/units.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>

namespace keel::detail {
namespace {

constexpr std::string_view white_space = " \t\r\n";

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(white_space), text.size()));
  return text.substr(0, text.find_last_not_of(white_space) + 1);
}

struct Unit {
  std::string_view spellings;  // a list
  double factor;
};

std::optional<double> parse_quantity(std::string_view typed, std::initializer_list<Unit> units,
                                     bool unit_is_optional) {
  const std::string text = normalised(typed);
  const char* const last = text.data() + text.size();
  double number = 0;
  const auto [end, failure] = std::from_chars(text.data(), last, number);
  if (failure != std::errc() || !std::isfinite(number) || number < 0) return std::nullopt;

  const std::string suffix = normalised({end, last});
  double factor = suffix.empty() && (unit_is_optional || number == 0) ? 1 : 0;
  for (const Unit& unit : units) {
    const std::vector<std::string> spellings = split_list(unit.spellings);
    if (std::find(spellings.begin(), spellings.end(), suffix) != spellings.end())
      factor = unit.factor;
  }
  constexpr double largest = 0x1p62;
  if (factor == 0 || number * factor > largest) return std::nullopt;
  // "4.096" is a fraction of a byte to some, and four thousand to others. So is "4.000".
  const std::string_view digits(text.data(), end);
  const bool may_be_grouped = digits.size() > 4 && digits[digits.size() - 4] == '.' &&
                              digits.find('e') == std::string_view::npos;
  if (factor == 1 && (may_be_grouped || number != std::floor(number))) return std::nullopt;
  return std::round(number * factor);
}

// The largest of `units` comes first.
std::string format_quantity(std::uint64_t number, std::initializer_list<Unit> units) {
  for (const Unit& unit : units) {
    const auto factor = static_cast<std::uint64_t>(unit.factor);
    if (number != 0 && number % factor == 0) {
      return std::to_string(number / factor).append(unit.spellings);
    }
  }
  return std::to_string(number);
}

}  // namespace

std::string unwrapped(std::string_view typed) {
  // These come with text from a web page, and look like the space that was meant.
  std::string spaced(typed);
  for (const std::string_view space : {"\u00a0", "\u202f"}) {
    for (std::size_t at = 0; (at = spaced.find(space, at)) != std::string::npos;) {
      spaced.replace(at, space.size(), 1, ' ');
    }
  }
  const std::string_view text = trimmed(spaced);
  // A container's file of variables passes the quotes on that a shell would remove.
  const bool is_quoted =
      text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return std::string(is_quoted ? trimmed(text.substr(1, text.size() - 2)) : text);
}

std::string normalised(std::string_view text) {
  std::string result = unwrapped(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  const auto size = parse_quantity(text,
                                   {{"b byte bytes", 1},
                                    {"k kb ki kib", 0x1p10},
                                    {"m mb mi mib", 0x1p20},
                                    {"g gb gi gib", 0x1p30},
                                    {"t tb ti tib", 0x1p40}},
                                   true);
  if (!size) return std::nullopt;
  return static_cast<std::uint64_t>(*size);
}

std::optional<Duration> parse_duration(std::string_view text) {
  const auto time_ns = parse_quantity(text,
                                      {{"ns", 1},
                                       {"us \u00b5s \u03bcs usec", 1e3},
                                       {"ms msec", 1e6},
                                       {"s sec secs second seconds", 1e9},
                                       {"m min mins minute minutes", 60e9},
                                       {"h hour hours", 3600e9}},
                                      false);
  if (!time_ns) return std::nullopt;
  return Duration(static_cast<Duration::rep>(*time_ns));
}

std::string format_size(std::uint64_t size_bytes) {
  return format_quantity(size_bytes,
                         {{"TiB", 0x1p40}, {"GiB", 0x1p30}, {"MiB", 0x1p20}, {"KiB", 0x1p10}});
}

std::string format_duration(Duration time) {
  return format_quantity(
      time.count(),
      {{"h", 3600e9}, {"min", 60e9}, {"s", 1e9}, {"ms", 1e6}, {"us", 1e3}, {"ns", 1}});
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(",; \t\r\n"), text.size());
    if (end > 0) words.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return words;
}

}  // namespace keel::detail
