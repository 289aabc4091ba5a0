// Scenarios, and the transcript in which they say what the library reported. A line must not depend
// on timing or on a threshold, because the transcripts of two libraries are compared.
#pragma once

#include <array>
#include <iostream>

#include "ucp/rig.hpp"

namespace keel::ucp_test {

inline constexpr std::array<std::size_t, 5> sizes{0, 8, 3000, 50'000, large};

/// Adds a scenario to the program. Returns true, so that it can initialise a constant.
bool add_scenario(const char* name, void (*body)());
[[nodiscard]] bool is_over_shm();

#define SCENARIO(group, name)                                                       \
  void group##_##name();                                                            \
  const bool has_##group##_##name = add_scenario(#group "." #name, group##_##name); \
  void group##_##name()

inline std::ostream& operator<<(std::ostream& out, ucs_status_t status) {
  return out << name_of(status);
}

inline std::ostream& operator<<(std::ostream& out, const Outcome& outcome) {
  out << outcome.status;
  if (outcome.status != UCS_OK || !outcome.length) return out;
  return out << " length " << *outcome.length << " tag " << outcome.tag;
}

inline std::ostream& operator<<(std::ostream& out, const Bytes& bytes) {
  return out << digest(bytes);
}

/// Writes a line. A buffer is read last, but the calls among the arguments run in any order.
template <class... Words>
void say(const Words&... words) {
  ((std::cout << ' ' << words), ...) << std::endl;
}

}  // namespace keel::ucp_test
