// Two real workers on loopback that one thread drives, and a log sink that keeps its lines.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "keel/keel.hpp"
#include "support/checks.hpp"

namespace keel::test {

/// Verbs is left out, so that the tests see the same on a host with an RDMA device.
inline Worker loopback_worker(Settings settings) {
  settings.insert(settings.begin(), {{"tcp_interfaces", "lo"}, {"transports", "shm,tcp"}});
  return Context::create(settings)->create_worker().value();
}

struct WorkerPair {
  explicit WorkerPair(const Settings& of_client = {}, const Settings& of_server = {})
      : client(loopback_worker(of_client)), server(loopback_worker(of_server)) {}

  void drive_until(const std::function<bool()>& condition) {
    const TimePoint limit = client.now() + std::chrono::seconds(60);
    while (!condition()) {
      if (client.now() > limit) throw std::runtime_error("the condition never came to hold");
      server.progress();
      client.wait(std::chrono::milliseconds(1));
    }
  }
  Status finish(Request request) {
    Status status = Status::pending;
    drive_until([&] { return (status = client.test(request).status) != Status::pending; });
    return status;
  }
  Endpoint connect(bool by_port) {
    const Endpoint endpoint =
        by_port ? *client.connect("127.0.0.1:" +
                                  std::to_string(*server.port(*server.listen("127.0.0.1:0"))))
                : *client.connect(*server.address());
    EXPECT_EQ(finish(client.connected(endpoint)), Status::ok);
    return endpoint;
  }

  Worker client;
  Worker server;
};

inline bool has(std::string_view text, std::string_view words) {
  return text.find(words) != std::string_view::npos;
}

/// Captures the log while it exists. Each line starts with its level.
struct KeptLog {
  KeptLog() {
    set_log_sink([this](LogLevel level, std::string_view message) {
      lines.push_back(std::string(to_string(level)).append(": ").append(message));
    });
  }
  KeptLog(const KeptLog&) = delete;
  KeptLog& operator=(const KeptLog&) = delete;
  ~KeptLog() { set_log_sink({}); }

  [[nodiscard]] auto count(std::string_view level, std::string_view words = {}) const {
    return std::count_if(lines.begin(), lines.end(), [&](const std::string& line) {
      return line.starts_with(level) && has(line, words);
    });
  }

  std::vector<std::string> lines;
};

}  // namespace keel::test
