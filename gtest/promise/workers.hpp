// Real workers that one thread drives in turn, on the transport that is the test's parameter.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "keel/keel.hpp"
#include "support/checks.hpp"
#include "support/resources.hpp"

namespace keel::test {

using Bytes = std::vector<std::byte>;

class Workers : public testing::TestWithParam<std::string> {
 protected:
  static constexpr std::size_t large_bytes = 100'000;  // above every eager limit

  void SetUp() override {
    KEEL_SKIP_WITHOUT(GetParam() != "ib" || has_rdma_nic(), "an RDMA device, or the model of one");
  }

  [[nodiscard]] static Context make_context(Settings settings = {}) {
    settings.insert(settings.begin(),
                    {{"tcp_interfaces", "lo"}, {"transports", GetParam()}, {"log_level", "off"}});
    return Context::create(settings).value();
  }
  [[nodiscard]] static Worker make_worker(Settings settings = {}) {
    return make_context(std::move(settings)).create_worker().value();
  }
  Worker& add_worker_to(const Context& context) {
    return workers.emplace_back(context.create_worker().value());
  }
  Worker& add_worker(const Settings& settings = {}) {
    return workers.emplace_back(make_worker(settings));
  }

  void drive_until(const std::function<bool()>& condition) {
    const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(120);
    while (!condition()) {
      if (std::chrono::steady_clock::now() > limit) {
        throw std::runtime_error("the condition never came to hold");
      }
      for (Worker& worker : workers) {
        if (!idle.contains(&worker)) worker.progress();
      }
    }
  }
  Completion finish(Worker& worker, Request request) {
    Completion result;
    drive_until([&] { return (result = worker.test(request)).status != Status::pending; });
    return result;
  }
  Status status(Worker& worker, Request request) { return finish(worker, request).status; }

  /// Connects by address, and returns each side's endpoint.
  std::pair<Endpoint, Endpoint> connect_pair(Worker& one, Worker& other) {
    const Endpoint there = one.connect(other.address().value()).value();
    EXPECT_EQ(status(one, one.connected(there)), Status::ok);
    return {there, other.connect(one.address().value()).value()};
  }
  static std::uint64_t count(Worker& worker, std::string_view name) {
    return worker.counter(name).value();
  }

  /// A buffer that outlasts the workers.
  Bytes& buffer(std::size_t size_bytes, int fill = 0) {
    return buffers_.emplace_back(size_bytes, static_cast<std::byte>(fill));
  }

 private:
  std::deque<Bytes> buffers_;

 protected:
  std::deque<Worker> workers;
  /// These are not driven.
  std::set<const Worker*> idle;
};

}  // namespace keel::test

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name that is being declared
/// Runs a suite that derives from `Workers` on shared memory and on TCP.
#define KEEL_ON_EACH_TRANSPORT(suite)                              \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("shm", "tcp"), \
                           [](const auto& transport) { return transport.param; })
/// The same, and on verbs.
#define KEEL_ON_EACH_TRANSPORT_AND_VERBS(suite)                                               \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("shm", "tcp", "ib"),                      \
                           [](const auto& transport) {                                        \
                             return transport.param == "ib" ? "ib_threads" : transport.param; \
                           })
// NOLINTEND(bugprone-macro-parentheses)
