// Helpers for two real workers that one thread drives, and that connect by address or by listener.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <string>
#include <tuple>

#include "keel/keel.hpp"
#include "support/checks.hpp"

namespace keel::test {

/// A transport, and "address" or "listener".
using WireupCase = std::tuple<std::string, std::string>;

inline const auto every_wireup_case =
    testing::Combine(testing::Values<std::string>("shm", "tcp"),
                     testing::Values<std::string>("address", "listener"));

inline std::string wireup_case_name(const testing::TestParamInfo<WireupCase>& info) {
  return std::get<0>(info.param) + "_" + std::get<1>(info.param);
}

inline Context local_context(const std::string& transports, Settings settings = {}) {
  settings.insert(settings.end(),
                  {{"transports", transports}, {"tcp_interfaces", "lo"}, {"log_level", "off"}});
  return Context::create(settings).value();
}

/// Where a server can be reached.
class Destination {
 public:
  Destination(Worker& server, const std::string& way) {
    if (way == "address") {
      address_ = server.address().value();
    } else {
      const Listener listener = server.listen("127.0.0.1:0", {}, {.key = key}).value();
      host_port_ = "127.0.0.1:" + std::to_string(server.port(listener).value());
    }
  }
  Result<Endpoint> dial(Worker& client) const {
    return address_.empty() ? client.connect(host_port_, {.key = key}) : client.connect(address_);
  }

 private:
  static constexpr std::string_view key = "the key";
  Address address_;
  std::string host_port_;
};

/// Calls `step` until `is_done`. Returns false after a generous time limit.
template <class Step, class IsDone>
[[nodiscard]] bool repeat_until(Step step, IsDone is_done) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!is_done()) {
    if (std::chrono::steady_clock::now() > end) return false;
    step();
  }
  return true;
}

inline bool is_connecting(Worker& worker, Endpoint endpoint) {
  return worker.info(endpoint)->state == EndpointState::connecting;
}

}  // namespace keel::test
