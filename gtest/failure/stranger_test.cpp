// Connections to a worker's listener from other programs, other versions of Keel and other users.
#include <unistd.h>

#include "failure/ordinary_user.hpp"
#include "failure/process.hpp"
#include "proto/wire/packets.hpp"
#include "transports/tcp/raw_socket.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;
namespace wire = detail::tcp;
using wire::RawSocket;

class Strangers : public testing::Test {
 protected:
  void open(const Settings& settings) {
    server_ = make_worker(settings);
    const auto admit = [this](const Applicant& /*applicant*/) { return ++admitted_, true; };
    port_ = server_.port(server_.listen("127.0.0.1:0", admit).value()).value();
  }

  [[nodiscard]] RawSocket connect_silently() const { return RawSocket::connected_to(port_); }
  // The TCP transport accepts the preface, so this connection reaches the handshake.
  [[nodiscard]] RawSocket connect_with_preface() const {
    return RawSocket::introduced_to(port_, wire::Role::data);
  }

  void await_dropped(std::uint64_t count) {
    while (server_.counter("strangers_dropped").value() < count) {
      ASSERT_EQ(server_.wait(wait_limit), Status::ok);
    }
    EXPECT_EQ(server_.counter("strangers_dropped").value(), count);
  }

  void expect_service() {
    EXPECT_EQ(admitted_, 0);
    const Endpoint client = server_.connect("127.0.0.1:" + std::to_string(port_)).value();
    EXPECT_EQ(server_.wait(server_.connected(client), wait_limit).status, Status::ok);
    EXPECT_EQ(admitted_, 1);
  }

  OrdinaryUser user_;
  int admitted_ = 0;
  Worker server_;
  std::uint16_t port_ = 0;
};

bool is_disconnected(const RawSocket& socket) { return socket.is_ready(POLLRDHUP, wait_limit); }

TEST_F(Strangers, AnHttpRequestIsTurnedAwayAtOnce) {
  open({{"handshake_timeout", "1h"}});
  std::uint64_t count = 0;
  for (const RawSocket& socket : std::array{connect_silently(), connect_with_preface()}) {
    socket.write(bytes_of_text("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"));
    await_dropped(++count);
    EXPECT_TRUE(is_disconnected(socket));
  }
  expect_service();
}

TEST_F(Strangers, AnotherVersionIsToldOfThisOne) {
  open({{"handshake_timeout", "1h"}});
  const RawSocket socket = connect_with_preface();
  socket.write(wire::framed(detail::bytes_of(detail::Hello{.version = detail::wire_version + 1})));
  await_dropped(1);
  const detail::Refuse refusal{.reason = detail::Refusal::version};
  EXPECT_EQ(socket.read(kib), wire::framed(detail::bytes_of(refusal)));
  expect_service();
}

// Version 1 put a random token into its preface, and opened a second connection to another host.
TEST_F(Strangers, VersionOneIsToldOfThisOneAndOfNothingElse) {
  open({{"handshake_timeout", "1h"}});
  std::uint64_t count = 0;
  for (const wire::Role role : {wire::Role::data, wire::Role::version_1_data}) {
    const RawSocket extra = RawSocket::introduced_to(port_, wire::Role::version_1_extra);
    const RawSocket socket = connect_silently();
    socket.write(detail::bytes_of(wire::Preface{.role = role, .features = 77, .source_port = 1}));
    socket.write(wire::framed(detail::bytes_of(detail::Hello{.version = 1}).first(64)));
    await_dropped(++count);
    const detail::Refuse refusal{.reason = detail::Refusal::version};
    EXPECT_EQ(socket.read(kib), wire::framed(detail::bytes_of(refusal)));
  }
  expect_service();
}

TEST(OlderServer, AcceptsThePrefaceAndItsRefusalNamesBothVersions) {
  const RawSocket listener = RawSocket::listening();
  Worker client = make_worker({{"log_level", "off"}});
  const Endpoint endpoint = client.connect("127.0.0.1:" + std::to_string(listener.port())).value();
  while (!listener.is_ready(POLLIN)) client.progress();
  const RawSocket server = listener.accept();
  const Bytes version_1_start{std::byte{0x89}, std::byte{'K'}, std::byte{'E'}, std::byte{'L'},
                              std::byte{1},    std::byte{0},   std::byte{0},   std::byte{0}};
  EXPECT_EQ(server.read(8), version_1_start);
  server.write(wire::framed(
      detail::bytes_of(detail::Refuse{.reason = detail::Refusal::version, .version = 1})));
  EXPECT_EQ(client.wait(client.connected(endpoint), wait_limit).status, Status::unsupported);
  EXPECT_TRUE(is_error(client.info(endpoint)->error, Status::unsupported, "version 1"));
}

TEST_F(Strangers, SilenceEndsAtTheHandshakeTimeout) {
  open({{"handshake_timeout", "500ms"}});
  const TimePoint start = server_.now();
  const std::array sockets{connect_silently(), connect_with_preface()};
  await_dropped(sockets.size());
  EXPECT_GE(server_.now() - start, 500ms);
  EXPECT_LT(server_.now() - start, 5s);
  for (const RawSocket& socket : sockets) EXPECT_TRUE(is_disconnected(socket));
  expect_service();
}

TEST_F(Strangers, AFloodIsCutToPendingConnectionsAndKeepsNobodyOut) {
  constexpr std::size_t allowed = 4;
  constexpr std::size_t flood_size = 20;
  open({{"handshake_timeout", "1h"}, {"pending_connections", std::to_string(allowed)}});
  std::vector<RawSocket> sockets;
  for (std::size_t count = 0; count < flood_size; ++count)
    sockets.push_back(connect_with_preface());
  await_dropped(flood_size - allowed);
  for (std::size_t count = 0; count < flood_size; ++count) sockets.push_back(connect_silently());
  await_dropped(2 * (flood_size - allowed));
  for (std::size_t index = 0; index < sockets.size(); ++index) {
    const bool is_among_newest = index % flood_size >= flood_size - allowed;
    EXPECT_TRUE(is_among_newest ? !sockets[index].is_hung_up() : is_disconnected(sockets[index]))
        << index;
  }
  expect_service();
}

TEST(OtherUser, GetsNoSharedMemoryAndFallsBackToTcp) {
  KEEL_SKIP_WITHOUT(geteuid() == 0, "root, to become another user");
  const auto as_other_user = [](const std::function<void()>& body) {
    must(setuid(54321) == 0, "setuid");
    body();
  };
  const Script falls_back = [](Role& me) {
    connect_pair(me);
    EXPECT_EQ(me.info().transport, "tcp");
    me.exchange_messages();
    for (const std::string& line : lines_of("/proc/self/maps")) {
      EXPECT_EQ(line.find("memfd:"), std::string::npos) << line;
    }
  };
  run_roles({{unchanged_process, {}, falls_back}, {as_other_user, {}, falls_back}});
  run_roles({{as_other_user, {}, falls_back}, {unchanged_process, {}, falls_back}});

  const Settings only_shm{{"transports", "shm"}};
  run_roles({{unchanged_process, only_shm, [](Role& /*me*/) {}},
             {as_other_user, only_shm, [](Role& me) {
                me.peer = me.worker.connect(me.addresses[0]).value();
                EXPECT_TRUE(is_error(me.disconnect().error, Status::unreachable, "one user"));
              }}});
}

}  // namespace
}  // namespace keel::test
