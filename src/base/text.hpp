// Checks the text that programs give their workers and endpoints as names.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

namespace keel::detail {

/// Whether it is UTF-8 with no control character, and so can stand in a log line or a metric.
[[nodiscard]] constexpr bool is_plain_text(std::string_view text) noexcept {
  // By the number of bytes that follow the first. A lower code is overlong, or a control character.
  constexpr std::array<std::uint32_t, 4> lowest_codes{0x20, 0xa0, 0x800, 0x10000};
  while (!text.empty()) {
    const auto first = static_cast<unsigned char>(text.front());
    const auto ones = static_cast<std::size_t>(std::countl_one(first));
    const std::size_t following = ones == 0 ? 0 : ones - 1;
    if (ones == 1 || following >= lowest_codes.size() || following >= text.size()) return false;
    std::uint32_t code = first & (0x7fU >> ones);
    for (const char each : text.substr(1, following)) {
      const auto next = static_cast<unsigned char>(each);
      if (std::countl_one(next) != 1) return false;
      code = code << 6U | (next & 0x3fU);
    }
    const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    if (code < lowest_codes[following] || code == 0x7f || is_surrogate || code > 0x10ffff)
      return false;
    text.remove_prefix(1 + following);
  }
  return true;
}

}  // namespace keel::detail
