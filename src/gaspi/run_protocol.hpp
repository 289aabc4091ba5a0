// The protocol between `gaspi_run` and its ranks. Each rank sends its address, tagged with its
// rank. Once all have done so or have exited, each gets every address, tagged in the same way.
#pragma once

#include <sys/resource.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "keel/buffers.hpp"
#include "util/units.hpp"

namespace keel::gaspi {

inline constexpr const char* rank_variable = "GASPI_RANK";
inline constexpr const char* rank_count_variable = "GASPI_NRANKS";
/// The rank's number among those of its host, under GPI-2's name. It is for programs and scripts.
inline constexpr const char* local_rank_variable = "GASPI_SOCKET";
/// The launcher's address, in hexadecimal.
inline constexpr const char* launcher_variable = "GASPI_RUN_ADDRESS";

inline constexpr std::size_t max_address_bytes = 4096;

/// A rank and the launcher each have a connection to every rank. A connection takes up to two
/// descriptors, and each mapped segment may take one for a moment.
inline void make_room_for_descriptors(std::size_t rank_count) {
  rlimit limit{};
  const rlim_t wanted = 4 * rank_count + 256;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted) return;
  limit.rlim_cur = std::min(wanted, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

inline std::string to_hex(ConstBytes bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const std::byte byte : bytes) {
    text += digits[std::to_integer<unsigned>(byte) / 16];
    text += digits[std::to_integer<unsigned>(byte) % 16];
  }
  return text;
}

/// It does not check `text`: a damaged address is refused when it is used.
inline std::vector<std::byte> from_hex(std::string_view text) {
  std::vector<std::byte> bytes;
  for (; text.size() >= 2; text.remove_prefix(2)) {
    bytes.push_back(static_cast<std::byte>(parse_number(text.substr(0, 2), 16).value_or(0)));
  }
  return bytes;
}

}  // namespace keel::gaspi
