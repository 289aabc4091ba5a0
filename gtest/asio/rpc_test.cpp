// The RPC examples as processes: the server is killed and restarted under its client.
#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <string>

#include "tools/program.hpp"

namespace keel::test {
namespace {

// Binds the socket without listening. The servers can still bind the port, and the kernel gives it
// to no other test meanwhile.
std::string reserve_port(int reserver) {
  const int yes = 1;
  setsockopt(reserver, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  EXPECT_EQ(bind(reserver, reinterpret_cast<sockaddr*>(&address), size), 0);
  EXPECT_EQ(getsockname(reserver, reinterpret_cast<sockaddr*>(&address), &size), 0);
  return "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
}

TEST(RpcExample, TheClientSurvivesRestartsOfItsServer) {
  const int reserver = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const std::string where = reserve_port(reserver);
  Program client(KEEL_RPC_CLIENT, where);
  EXPECT_EQ(client.await_line("trying again after: "), "unreachable");
  for (int life = 0; life < 3; ++life) {
    Program server(KEEL_RPC_SERVER, where);
    ASSERT_TRUE(server.await_line("listening on port ")) << server.output();
    ASSERT_TRUE(client.await_line(": HELLO from process " + std::to_string(server.pid())))
        << client.output();
    kill(server.pid(), SIGKILL);
    EXPECT_EQ(server.finish(), 128 + SIGKILL);
  }
  for (const std::string number : {"1", "2", "3"}) {
    EXPECT_NE(client.output().find("call " + number + ": "), std::string::npos) << "it was skipped";
  }
  close(reserver);
}

}  // namespace
}  // namespace keel::test
