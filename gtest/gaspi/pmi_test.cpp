// Start-up under PMI-1, with the test itself as the launcher.
#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <map>
#include <utility>

#include "gaspi/ranks.hpp"
#include "gaspi/script.hpp"

namespace keel::test {
namespace {

/// Takes the place of `gaspi_run`, for a job of one rank.
class PmiServer {
 public:
  enum class Offer { descriptor, port };

  explicit PmiServer(Offer offer = Offer::descriptor) {
    unsetenv("GASPI_RUN_ADDRESS");
    unsetenv("GASPI_NRANKS");
    setenv("MPI_LOCALRANKID", "0", 1);
    offer == Offer::port ? offer_port() : offer_descriptor();
  }
  PmiServer(const PmiServer&) = delete;
  PmiServer& operator=(const PmiServer&) = delete;
  ~PmiServer() {
    for (const int socket : {listener_, ends_[0], ends_[1]}) close(socket);
    for (const char* name :
         {"PMI_FD", "PMI_RANK", "PMI_SIZE", "PMI_PORT", "PMI_ID", "MPI_LOCALRANKID"})
      unsetenv(name);
  }

  /// Repeats `call` until it ends, and expects it to time out before each answer.
  gaspi_return_t serve(gaspi_return_t (*call)(gaspi_timeout_t)) {
    gaspi_return_t result = GASPI_TIMEOUT;
    while ((result = call(1)) == GASPI_TIMEOUT) {
      const std::string line = take_command(0);
      if (line.empty()) continue;
      EXPECT_EQ(call(GASPI_TEST), GASPI_TIMEOUT);
      reply_to(line);
    }
    return result;
  }

  /// Answers a child process that has inherited the offer, until its end of the socket closes.
  void serve_child() {
    close(std::exchange(ends_[1], -1));
    for (std::string line; !(line = take_command(-1)).empty();) reply_to(line);
  }

  std::vector<std::string> commands;
  int finalize_count = 0;
  bool refuses_puts = false;
  /// What a client of the port is told.
  std::string size = "1";

 private:
  void offer_descriptor() {
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends_.data()), 0);
    setenv("PMI_FD", std::to_string(ends_[1]).c_str(), 1);
    setenv("PMI_RANK", "0", 1);
    setenv("PMI_SIZE", "1", 1);
  }

  void offer_port() {
    listener_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t length = sizeof address;
    EXPECT_EQ(bind(listener_, reinterpret_cast<sockaddr*>(&address), length), 0);
    EXPECT_EQ(listen(listener_, 1), 0);
    EXPECT_EQ(getsockname(listener_, reinterpret_cast<sockaddr*>(&address), &length), 0);
    setenv("PMI_PORT", ("127.0.0.1:" + std::to_string(ntohs(address.sin_port))).c_str(), 1);
    setenv("PMI_ID", "5", 1);
  }

  // Empty if none has come, or the client has gone.
  std::string take_command(int timeout_ms) {
    const auto is_readable = [&](int socket) {
      pollfd readable{.fd = socket, .events = POLLIN, .revents = 0};
      return poll(&readable, 1, timeout_ms) == 1;
    };
    if (ends_[0] < 0 && is_readable(listener_)) ends_[0] = accept(listener_, nullptr, nullptr);
    std::string line;
    if (!is_readable(ends_[0])) return line;
    for (char letter = 0; read(ends_[0], &letter, 1) == 1 && letter != '\n';) line += letter;
    return line;
  }

  void reply_to(const std::string& line) {
    const std::string reply = "cmd=" + answer(line + ' ') + '\n';
    EXPECT_EQ(write(ends_[0], reply.data(), reply.size()), std::ssize(reply));
  }

  std::string answer(const std::string& line) {
    const auto field = [&](const std::string& key) {
      const std::size_t start = line.find(key + '=') + key.size() + 1;
      return line.substr(start, line.find(' ', start) - start);
    };
    const std::string command = field("cmd");
    if (commands.empty() || commands.back() != command) commands.push_back(command);
    if (command == "initack") {
      EXPECT_EQ(field("pmiid"), "5");
      return "initack\ncmd=set size=" + size + "\ncmd=set rank=0\ncmd=set debug=0";
    }
    if (command == "init") return "response_to_init pmi_version=1 pmi_subversion=1 rc=0";
    if (command == "get_my_kvsname") return "my_kvsname kvsname=job";
    if (command == "barrier_in") return "barrier_out";
    finalize_count += command == "finalize" ? 1 : 0;
    if (command == "finalize") return "finalize_ack";
    EXPECT_EQ(field("kvsname"), "job");
    if (command == "get") return "get_result rc=0 msg=success value=" + values_.at(field("key"));
    values_[field("key")] = field("value");
    return refuses_puts ? "put_result rc=-1 msg=full" : "put_result rc=0 msg=success";
  }

  int listener_ = -1;
  std::array<int, 2> ends_{-1, -1};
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

TEST_P(Gaspi, ARankJoinsThroughAPmiPort) {
  if (!is_launched(1)) return;
  PmiServer server(PmiServer::Offer::port);
  EXPECT_OK(server.serve(gaspi_proc_init));
  EXPECT_OK(gaspi_proc_rank(&rank));
  EXPECT_EQ(rank, 0);
  EXPECT_OK(server.serve(gaspi_proc_term));
  EXPECT_EQ(server.commands, (std::vector<std::string>{"initack", "init", "get_my_kvsname", "put",
                                                       "barrier_in", "get", "finalize"}));
}

TEST_P(Gaspi, APmiPortThatAnswersNonsenseFailsInit) {
  if (!is_launched(1)) return;
  PmiServer server(PmiServer::Offer::port);
  server.size = "many";
  EXPECT_EQ(server.serve(gaspi_proc_init), GASPI_ERROR);
}

// The program stands for one that links MPI. Each letter of its argument is a step.
TEST_F(GaspiScriptHeavy, PmiIsFinalizedExactlyOnceBesideMpi) {
  write("mpi.c", R"(
    static int is_initialized;
    int MPI_Init(int* count, char*** words) { is_initialized = 1; return 0; }
    int MPI_Initialized(int* answer) { *answer = is_initialized; return 0; })");
  write("steps.c", R"(
    #include <GASPI.h>
    #include <dlfcn.h>
    #include <stdlib.h>
    #include <sys/socket.h>
    #include <sys/wait.h>
    #include <unistd.h>
    static void finalize(void) {
      char line[99];
      const int pmi = atoi(getenv("PMI_FD"));
      if (write(pmi, "cmd=finalize\n", 13) != 13 || read(pmi, line, sizeof line) <= 0) _exit(3);
      shutdown(pmi, SHUT_RDWR);
    }
    int main(int count, char** words) {
      void* mpi = dlopen("./mpi.so", RTLD_NOW | (*words[1] == 'L' ? RTLD_LOCAL : RTLD_GLOBAL));
      for (const char* step = words[1]; *step; ++step) {
        if (*step == 'g' && gaspi_proc_init(GASPI_BLOCK)) return 1;
        if (*step == 't' && gaspi_proc_term(GASPI_BLOCK)) return 2;
        if (*step == 'm') ((int (*)(int*, char***))dlsym(mpi, "MPI_Init"))(0, 0);
        if (*step == 'f') finalize();
        if (*step == 'a') atexit(finalize);
        if (*step == 'c' && fork() == 0) exit(0);
        if (*step == 'c') wait(0);
      }
      return 0;
    })");
  run("cc -shared -fPIC mpi.c -o mpi.so");
  run(R"sh(cc steps.c -o steps -ldl -I"$SOURCE/include/gaspi" "$LIBRARY" -Wl,-rpath,"$(dirname "$LIBRARY")")sh");
  // A process that has not left both GASPI and MPI in order must still look like a crash.
  const std::map<std::string, int> finalizes{{"gt", 1},    {"gtc", 1}, {"mgtf", 1}, {"mgft", 1},
                                             {"gtmf", 1},  {"agt", 1}, {"g", 0},    {"mgt", 0},
                                             {"Lmgtf", 1}, {"Lmgt", 0}};
  for (const auto& [steps, count] : finalizes) {
    PmiServer server;
    start("exec ./steps " + steps);
    server.serve_child();
    EXPECT_EQ(program->finish(), 0) << steps;
    EXPECT_EQ(program->output(), "") << steps;
    EXPECT_EQ(server.finalize_count, count) << steps;
  }
  const PmiServer server(PmiServer::Offer::port);
  EXPECT_EQ(count_in(run("./steps mg", 1), "start mpiexec without -pmi-port"), 1);
}

}  // namespace
}  // namespace keel::test
