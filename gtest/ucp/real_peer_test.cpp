// Tests that the drop-in refuses a peer that runs the real UCX, and says why.
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <sstream>

#include "ucp/fixture.hpp"

namespace keel::ucp_test {
namespace {

/// Starts the program of real_peer.cpp.
class RealUcx : public DropIn {
 protected:
  void SetUp() override {
    set("UCX_LOG_FILE", "stderr");
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), 0);
    socket_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    std::string program = KEEL_REAL_PEER;
    const std::array<char*, 2> arguments{program.data(), nullptr};
    const int error =
        posix_spawn(&pid_, program.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    ASSERT_EQ(error, 0);
    ASSERT_EQ(ask("library"), "UCX");
  }

  void TearDown() override {
    close(socket_);
    int status = -1;
    if (pid_ > 0) waitpid(pid_, &status, 0);
    EXPECT_EQ(status, 0) << "the real UCX has crashed";
  }

  [[nodiscard]] std::string ask(const std::string& command) const {
    const std::string line = command + "\n";
    EXPECT_GT(send(socket_, line.data(), line.size(), MSG_NOSIGNAL), 0);
    std::string answer;
    progress_until([&] {
      char next = 0;
      ssize_t count = 0;
      while ((count = recv(socket_, &next, 1, MSG_DONTWAIT)) == 1 && next != '\n') answer += next;
      return count >= 0;
    });
    return answer;
  }

  /// The buffer is no longer than its contents, so that ASan sees a read past them.
  [[nodiscard]] Bytes ask_bytes(const std::string& command) const {
    std::istringstream numbers(ask(command));
    const std::vector<unsigned> values(std::istream_iterator<unsigned>(numbers), {});
    return {values.begin(), values.end()};
  }

 private:
  int socket_ = -1;
  pid_t pid_ = 0;
};

TEST_F(RealUcx, ItsAddressIsRefused) {
  const Bytes address = ask_bytes("address");
  const Context context;
  const Worker worker(context);
  const ucp_ep_params_t params = to_address(address);
  ucp_ep_h endpoint = nullptr;
  expect_refusal(UCS_ERR_UNREACHABLE, "UCX",
                 [&] { return ucp_ep_create(worker, &params, &endpoint); });
}

TEST_F(RealUcx, ItsKeyIsRefused) {
  const Bytes packed = ask_bytes("key");
  Pair p;
  ucp_rkey_h key = nullptr;
  expect_refusal(UCS_ERR_INVALID_PARAM, "UCX",
                 [&] { return ucp_ep_rkey_unpack(p.ab, packed.data(), &key); });
}

TEST_F(RealUcx, ItsClientIsRefused) {
  const Context context;
  const Worker worker(context);
  Listener listener(worker);
  const std::string port = std::to_string(ntohs(address_of(listener).sin_port));
  const std::string log = log_of([&] {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, ask("connect " + port),
                        "REJECTED CONNECTION_RESET NOT_CONNECTED");
  });
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "UCX", log);
  EXPECT_FALSE(listener.has_request());

  const Worker client(context);
  const Endpoint to_server(client, to_listener(address_of(listener)), handled);
  const Endpoint back(worker, to_client(listener.await_request()), handled);
  EXPECT_TRUE(delivers(to_server, worker));
}

// UCX takes Keel's first bytes for a length, and waits for the rest, so only a timer can tell.
TEST_F(RealUcx, ItsSilentListenerIsNamedInTheLog) {
  const sockaddr_in address = loopback(static_cast<std::uint16_t>(std::stoi(ask("port"))));
  const Context context;
  const Worker worker(context);
  std::optional<Endpoint> endpoint;
  const std::string log = log_of([&] {
    endpoint.emplace(worker, to_listener(address), handled);
    // The captured log is a file.
    progress_until([] { return lseek(STDERR_FILENO, 0, SEEK_CUR) > 0; });
  });
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "UCX", log);
  EXPECT_EQ(ask("requests"), "none");
}

}  // namespace
}  // namespace keel::ucp_test
