// Two connected workers on one io_context, and a handler that records its outcome.
#pragma once

#include <keel/asio.hpp>

#include <gtest/gtest.h>

#include <boost/asio/io_context.hpp>
#include <chrono>
#include <functional>
#include <optional>
#include <string>

namespace keel::test {

namespace asio = boost::asio;
using boost::system::error_code;
using namespace std::chrono_literals;

inline constexpr auto wait_limit = 60s;
/// Above every eager limit.
inline constexpr std::size_t large_bytes = std::size_t{4} << 20;

/// One type for all handlers, since each further one costs compile time.
template <class Value>
using Handler = std::function<void(error_code, Value)>;

template <class Value = Completion>
struct Outcome {
  int calls = 0;
  error_code error{};
  Value value{};

  Handler<Value> handler() {
    return [this](error_code code, Value result) {
      ++calls;
      error = code;
      value = std::move(result);
    };
  }
};

/// The parameter is the transport.
class Asio : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    listener = server->listen("127.0.0.1:0").value();
    where = "127.0.0.1:" + std::to_string((*server)->port(listener).value());
    Outcome<Accepted> accepted;
    Outcome<EndpointInfo> connected;
    server->async_accept(listener, accepted.handler());
    server->async_serve(ignore);
    client->async_connect(where, {}, connected.handler());
    await(connected);
    server->cancel();
    run();
    ASSERT_FALSE(accepted.error || connected.error) << connected.value.error.message;
    ASSERT_EQ(connected.value.transport, GetParam());
    to_server = connected.value.endpoint;
    to_client = accepted.value.endpoint;
  }

  /// Runs until no work is left.
  void run() {
    io->restart();
    io->run_for(wait_limit);
    ASSERT_TRUE(io->stopped()) << "work is left";
  }
  void run_until(const std::function<bool()>& condition) {
    io->restart();
    while (!condition()) ASSERT_EQ(io->run_one_for(wait_limit), 1U) << "nothing happens";
  }
  template <class Value>
  void await(const Outcome<Value>& outcome) {
    run_until([&] { return outcome.calls != 0; });
  }

  const Handler<Completion> ignore = [](error_code, const Completion&) {};
  Context context = Context::create({{"transports", GetParam()}, {"tcp_interfaces", "lo"}}).value();
  std::optional<asio::io_context> io{std::in_place};
  std::optional<AsyncWorker> server{std::in_place, io->get_executor(), context};
  std::optional<AsyncWorker> client{std::in_place, io->get_executor(), context};
  Listener listener = Listener::none;
  std::string where;
  Endpoint to_server = Endpoint::none;
  Endpoint to_client = Endpoint::none;
};

}  // namespace keel::test
