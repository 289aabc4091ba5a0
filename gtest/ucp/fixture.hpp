// What the tests of the drop-in share: their environment, and its log.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <map>

#include "ucp/rig.hpp"

inline void PrintTo(ucs_status_t status, std::ostream* out) {
  *out << keel::ucp_test::name_of(status);
}

namespace keel::ucp_test {

inline constexpr auto handled = Endpoint::Errors::handled;

/// Keeps workers on loopback, and restores the variables that a test sets.
class DropIn : public testing::Test {
 protected:
  DropIn() {
    for (const char* name : {"KEEL_TRANSPORTS", "KEEL_TCP_INTERFACES", "KEEL_TCP_PORTS",
                             "KEEL_LOG_LEVEL", "UCX_LOG_LEVEL", "UCX_TCP_PORT_RANGE"}) {
      set(name, nullptr);
    }
    set("UCX_NET_DEVICES", "lo");
    set("UCX_TLS", "sm,tcp");
  }
  ~DropIn() override {
    for (const auto& [name, value] : before_)
      assign(name.c_str(), value ? value->c_str() : nullptr);
  }

  /// A null value unsets the variable.
  void set(const char* name, const char* value) {
    const char* old = std::getenv(name);
    before_.emplace(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    assign(name, value);
  }

 private:
  static void assign(const char* name, const char* value) {
    value != nullptr ? setenv(name, value, 1) : unsetenv(name);
  }

  std::map<std::string, std::optional<std::string>> before_;
};

/// What the library logs while `body` runs.
inline std::string log_of(const std::function<void()>& body) {
  testing::internal::CaptureStderr();
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  return testing::internal::GetCapturedStderr();
}

/// Expects `call` to give `status`, and to log a line that has `words`.
inline void expect_refusal(ucs_status_t status, const char* words,
                           const std::function<ucs_status_t()>& call) {
  SCOPED_TRACE(words);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, log_of([&] { EXPECT_EQ(call(), status); }));
}

}  // namespace keel::ucp_test
