// Checks the text that programs give their workers and endpoints as names.
#pragma once

#include <algorithm>
#include <cwchar>
#include <locale>
#include <string_view>

namespace keel::detail {

/// Whether it is UTF-8 with no control character, and so can stand in a log line or a metric.
[[nodiscard]] inline bool is_plain_text(std::string_view text) {
  using Utf8 = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  const auto* first = reinterpret_cast<const char8_t*>(text.data());
  std::mbstate_t state{};
  const int valid_bytes = std::use_facet<Utf8>(std::locale::classic())
                              .length(state, first, first + text.size(), text.size());
  return static_cast<std::size_t>(valid_bytes) == text.size() &&
         std::ranges::none_of(text, [](unsigned char each) { return each < ' ' || each == 0x7f; });
}

}  // namespace keel::detail
