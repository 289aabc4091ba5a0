// Lets GoogleTest print Keel's types, and checks that many tests share.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <ostream>
#include <string_view>

#include "keel/status.hpp"

namespace keel {

inline std::ostream& operator<<(std::ostream& out, Status status) {
  return out << to_string(status);
}

namespace test {

/// Whether `error` has `status`, and a message that contains `words`.
inline testing::AssertionResult is_error(const Error& error, Status status,
                                         std::string_view words = {}) {
  if (error.status == status && !error.message.empty() &&
      error.message.find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "wanted " << status << " with '" << words << "', but got "
                                     << error.status << ": " << error.message;
}

}  // namespace test
}  // namespace keel

/// Skips a test if `part` is missing. CI must have every part, so there the test fails instead.
#define KEEL_SKIP_WITHOUT(present, part)                                 \
  do {                                                                   \
    if (present) break;                                                  \
    if (secure_getenv("CI") != nullptr) FAIL() << "CI lacks " << (part); \
    GTEST_SKIP() << "this needs " << (part);                             \
  } while (false)
