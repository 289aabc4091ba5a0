// The forms of `host:port`, for listening and for look-ups.
#include "transports/tcp/host_port.hpp"

#include "transports/tcp/rig.hpp"

namespace keel::detail::tcp {
namespace {

Result<std::vector<Route>> look_up(const Node& node, const std::string& text) {
  std::optional<Result<std::vector<Route>>> answer;
  std::unique_ptr<Lookup> lookup;
  const auto handler = [&](Result<std::vector<Route>> routes) {
    lookup.reset();
    answer = std::move(routes);
  };
  auto started = node.transport->resolve(text, handler);
  if (!started) return started.error();
  lookup = std::move(started).value();
  EXPECT_FALSE(answer);
  EXPECT_TRUE(node.run_until([&] { return answer.has_value(); }));
  return answer.value();
}

TEST(TcpHostPort, ReadsEveryForm) {
  for (const auto& [text, address] : {std::pair{"10.1.2.3:80", "10.1.2.3:80"},
                                      {" \t10.1.2.3:65535\n", "10.1.2.3:65535"},
                                      {"[FD00:0::7]:0", "[fd00::7]:0"},
                                      {"[::ffff:10.1.2.3]:1", "10.1.2.3:1"},
                                      {"[fe80::1%lo]:1", "[fe80::1%lo]:1"},
                                      {"[fe80::1%1]:1", "[fe80::1%lo]:1"}}) {
    EXPECT_EQ(to_string(parse_host_port(text)->numeric.value()), address);
  }
  EXPECT_EQ(parse_host_port("node-7.example:1")->host, "node-7.example");
  EXPECT_EQ(parse_host_port("*:7")->host, "");
  EXPECT_EQ(parse_host_port(":7")->port, 7);
}

TEST(TcpHostPort, SaysWhatIsWrongWithMalformedText) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "no port"},
      {"node7", "no port"},
      {"[::1]", "no port"},
      {"node7:", "0 to 65535"},
      {"node7:65536", "0 to 65535"},
      {"node7:-1", "0 to 65535"},
      {"node7:80x", "0 to 65535"},
      {"::1", "brackets"},
      {"fd00::7:80", "brackets"},
      {"[::1:80", "brackets"},
      {"[]:80", "IPv6"},
      {"[10.1.2.3]:80", "IPv6"},
      {"[fe80::1%no-such]:80", "scope"},
      {"10.1.2.256:80", "four numbers"},
      {"tcp://node7:80", "URL"},
      {"node7: 80", "white space"},
      {std::string("a\0b:80", 6), "character"},
      {std::string(300, 'a') + ":80", "too long"},
  };
  for (const auto& [text, words] : cases) {
    EXPECT_TRUE(is_error(parse_host_port(text).error(), Status::invalid_argument, words)) << text;
  }
}

TEST(TcpHostPort, LookUpNeedsAHostAndAPort) {
  const Node node;
  for (const char* text : {":80", "*:80", "127.0.0.1:0", "127.0.0.1"}) {
    EXPECT_TRUE(is_error(look_up(node, text).error(), Status::invalid_argument, text));
  }
}

void expect_every_route_connects(const std::string& listen_host, const std::string& dial_host) {
  Node node;
  const std::uint16_t port = node.listen(listen_host + ":0");
  const auto routes = look_up(node, dial_host + ":" + std::to_string(port)).value();
  ASSERT_FALSE(routes.empty());
  for (const Route& route : routes) EXPECT_EQ("tcp " + node.dial(route).lane->remote(), route.name);
  EXPECT_TRUE(node.await_accepted(routes.size()));
}

TEST(TcpHostPort, ListenerIsReachedByNumberAndAtEveryAddressOfItsName) {
  expect_every_route_connects("127.0.0.1", "127.0.0.1");
  expect_every_route_connects("localhost", "localhost");
  expect_every_route_connects("*", "127.0.0.1");
}

TEST(TcpHostPort, ListenerIsReachedOverIpv6) {
  KEEL_SKIP_WITHOUT(listen_on(std::array{parse_ip("::1", 0).value()}, 0).ok(), "IPv6 on loopback");
  expect_every_route_connects("[::1]", "[::1]");
  expect_every_route_connects("", "[::1]");
}

TEST(TcpHostPort, ListenSaysWhyItCannot) {
  Node node;
  const std::string taken = to_string(loopback(node.listen()));
  EXPECT_TRUE(is_error(node.transport->listen(taken, node.acceptor()).error(), Status::system_error,
                       "in use"));
  EXPECT_TRUE(is_error(node.transport->listen("203.0.113.9:0", node.acceptor()).error(),
                       Status::invalid_argument, "no such address"));
}

TEST(TcpHostPort, AbandonedLookUpNeverAnswers) {
  const Node node;
  for (const char* text : {"127.0.0.1:80", "localhost:80"}) {
    EXPECT_TRUE(node.transport->resolve(text, [](const auto&) { ADD_FAILURE(); }).ok());
  }
  EXPECT_TRUE(look_up(node, "localhost:80").ok());
}

}  // namespace
}  // namespace keel::detail::tcp
