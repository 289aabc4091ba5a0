// Start-up under PMI-1, with the test itself as the launcher.
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <map>

#include "gaspi/ranks.hpp"

namespace keel::test {
namespace {

/// Takes the place of `gaspi_run`, for a job of one rank.
class PmiServer {
 public:
  PmiServer() {
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends_.data()), 0);
    unsetenv("GASPI_RUN_ADDRESS");
    setenv("PMI_FD", std::to_string(ends_[1]).c_str(), 1);
    setenv("PMI_RANK", "0", 1);
    setenv("PMI_SIZE", "1", 1);
    setenv("MPI_LOCALRANKID", "0", 1);
  }

  /// Repeats `call` until it ends, and expects it to time out before each answer.
  gaspi_return_t serve(gaspi_return_t (*call)(gaspi_timeout_t)) {
    gaspi_return_t result = GASPI_TIMEOUT;
    while ((result = call(1)) == GASPI_TIMEOUT) {
      pollfd readable{.fd = ends_[0], .events = POLLIN, .revents = 0};
      if (poll(&readable, 1, 0) != 1) continue;
      std::string line;
      for (char letter = 0; read(ends_[0], &letter, 1) == 1 && letter != '\n';) line += letter;
      EXPECT_EQ(call(GASPI_TEST), GASPI_TIMEOUT);
      const std::string reply = "cmd=" + answer(line + ' ') + '\n';
      EXPECT_EQ(write(ends_[0], reply.data(), reply.size()), std::ssize(reply));
    }
    return result;
  }

  std::vector<std::string> commands;
  bool refuses_puts = false;

 private:
  std::string answer(const std::string& line) {
    const auto field = [&](const std::string& key) {
      const std::size_t start = line.find(key + '=') + key.size() + 1;
      return line.substr(start, line.find(' ', start) - start);
    };
    const std::string command = field("cmd");
    if (commands.empty() || commands.back() != command) commands.push_back(command);
    if (command == "init") return "response_to_init pmi_version=1 pmi_subversion=1 rc=0";
    if (command == "get_my_kvsname") return "my_kvsname kvsname=job";
    if (command == "barrier_in") return "barrier_out";
    if (command == "finalize") return "finalize_ack";
    EXPECT_EQ(field("kvsname"), "job");
    if (command == "get") return "get_result rc=0 msg=success value=" + values_.at(field("key"));
    values_[field("key")] = field("value");
    return refuses_puts ? "put_result rc=-1 msg=full" : "put_result rc=0 msg=success";
  }

  std::array<int, 2> ends_{};
  std::map<std::string, std::string> values_;
};

TEST_P(Gaspi, UnderPmiInitAndTermKeepTheirTimeouts) {
  if (!is_launched(1)) return;
  PmiServer server;
  EXPECT_OK(server.serve(gaspi_proc_init));
  EXPECT_OK(gaspi_proc_ping(0, GASPI_BLOCK));
  EXPECT_OK(server.serve(gaspi_proc_term));
  EXPECT_EQ(server.commands, (std::vector<std::string>{"init", "get_my_kvsname", "put",
                                                       "barrier_in", "get", "finalize"}));
}

TEST_P(Gaspi, APmiLauncherThatRefusesFailsInit) {
  if (!is_launched(1)) return;
  PmiServer server;
  server.refuses_puts = true;
  EXPECT_EQ(server.serve(gaspi_proc_init), GASPI_ERROR);
  EXPECT_EQ(gaspi_proc_init(GASPI_BLOCK), GASPI_ERROR);
}

}  // namespace
}  // namespace keel::test
