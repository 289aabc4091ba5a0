// One worker that asks a listener for many connections at once.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "core/wireup/wireup.hpp"
#include "keel/keel.hpp"

namespace keel::detail {
namespace {

class Storm : public testing::Test {
 protected:
  static constexpr std::size_t turn = ConnectQueue::most_under_way;

  Storm() {
    for (Endpoint& endpoint : endpoints_) endpoint = client_.connect(host_port_).value();
  }

  std::size_t count(EndpointState state) {
    return std::count_if(endpoints_.begin(), endpoints_.end(), [&](Endpoint endpoint) {
      const Result<EndpointInfo> info = client_.info(endpoint);
      return info && info->state == state;
    });
  }

  // The server takes in all that it can before the client is driven again.
  void drive_until_settled() {
    while (count(EndpointState::connecting) != 0) {
      client_.progress();
      while (server_.progress() != 0) {
      }
    }
  }

  Context context_ = Context::create({{"transports", "tcp"},
                                      {"tcp_interfaces", "lo"},
                                      {"log_level", "off"},
                                      {"handshake_timeout", "1h"},
                                      {"pending_connections", std::to_string(turn)}})
                         .value();
  Worker server_ = context_.create_worker().value();
  Worker client_ = context_.create_worker().value();
  Listener listener_ = server_.listen("127.0.0.1:0").value();
  std::string host_port_ = fmt::format("127.0.0.1:{}", server_.port(listener_).value());
  std::vector<Endpoint> endpoints_ = std::vector<Endpoint>(2 * turn + 10);
};

TEST_F(Storm, AllConnectAndNoneIsDroppedAsAStranger) {
  drive_until_settled();
  EXPECT_EQ(count(EndpointState::open), endpoints_.size());
  EXPECT_EQ(server_.counter("strangers_dropped").value(), 0U);
}

TEST_F(Storm, ThoseThatAreClosedMakeWayWhetherTheyWaitOrDial) {
  client_.progress();
  const std::size_t closed = turn + 5;
  for (std::size_t index = closed; index-- > 0;) {
    EXPECT_EQ(client_.wait(client_.close(endpoints_[index], {.force = true})).status, Status::ok);
  }
  drive_until_settled();
  EXPECT_EQ(count(EndpointState::open), endpoints_.size() - closed);
}

TEST_F(Storm, AllFailOnceTheListenerHasGone) {
  server_.close(listener_);
  drive_until_settled();
  EXPECT_EQ(count(EndpointState::failed), endpoints_.size());
}

}  // namespace
}  // namespace keel::detail
