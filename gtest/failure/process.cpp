// Forks, signals and inspects the processes of the failure tests.
#include "failure/process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <system_error>
#include <thread>

namespace keel::test {

using namespace std::chrono_literals;

void must(bool succeeded, const std::string& call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

Child::Child(const std::function<void()>& body) {
  (void)std::fflush(nullptr);
  pid_ = fork();
  must(pid_ >= 0, "fork");
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << "in a child: " << error.what();
  }
  (void)std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
}

Child::~Child() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  reap();
}

int Child::reap() {
  int status = -1;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) continue;
  pid_ = 0;
  return status;
}

void Child::join() { EXPECT_EQ(reap(), 0) << "the child has failed"; }

void Child::await_kill() {
  const int status = reap();
  EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << "wait status " << status;
}

void Child::kill() {
  must(pid_ > 0 && ::kill(pid_, SIGKILL) == 0, "kill");
  await_kill();
}

Mailbox::Mailbox() {
  must(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends_.data()) == 0, "socketpair");
}

Mailbox::~Mailbox() {
  for (const int end : ends_) close(end);
}

void Mailbox::post(ConstBytes message) const {
  must(send(ends_[1], message.data(), message.size(), 0) >= 0, "send");
}

Bytes Mailbox::take(Worker* worker) const {
  Bytes message(4 * kib);
  while (true) {
    const ssize_t size = recv(ends_[0], message.data(), message.size(), MSG_DONTWAIT);
    if (size >= 0) return {message.begin(), message.begin() + size};
    if (worker != nullptr && (worker->progress() > 0 || !worker->arm())) continue;
    const int events = worker == nullptr ? -1 : worker->descriptor();
    std::array<pollfd, 2> either{{{ends_[0], POLLIN, 0}, {events, POLLIN, 0}}};
    if (poll(either.data(), either.size(), wait_limit / 1ms) == 0) {
      throw std::runtime_error("no message came");
    }
  }
}

void signal_self(int signal, Duration delay, Duration period) {
  const auto split = [](Duration time) { return timespec{time / 1s, (time % 1s).count()}; };
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = signal;
  timer_t timer{};
  must(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0, "timer_create");
  const itimerspec times{split(period), split(std::max(delay, Duration(1)))};
  must(timer_settime(timer, 0, &times, nullptr) == 0, "timer_settime");
}

// Only the parent is notified when a process stops, so this polls /proc.
void await_stop(pid_t process, Worker* worker) {
  const std::string path = "/proc/" + std::to_string(process) + "/stat";
  const auto limit = std::chrono::steady_clock::now() + wait_limit;
  while (lines_of(path).at(0).find(") T ") == std::string::npos) {
    if (std::chrono::steady_clock::now() > limit) throw std::runtime_error("it never stopped");
    if (worker != nullptr) {
      worker->wait(1ms);
    } else {
      std::this_thread::sleep_for(1ms);
    }
  }
}

LoweredLimit::LoweredLimit(int resource, rlim_t value) : resource_(resource) {
  must(getrlimit(resource, &before_) == 0, "getrlimit");
  const rlimit lowered{value, before_.rlim_max};
  must(setrlimit(resource, &lowered) == 0, "setrlimit");
}

LoweredLimit::~LoweredLimit() { setrlimit(resource_, &before_); }

std::vector<std::string> lines_of(const std::string& path) {
  std::ifstream file(path);
  must(file.is_open(), "open " + path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

std::size_t count_entries(const std::string& directory) {
  return std::distance(std::filesystem::directory_iterator(directory), {});
}

std::vector<TestSetup> process_setups() {
  return {{"shm", "shm", {{"transports", "shm,tcp"}}, run_in_processes},
          {"tcp", "tcp", {{"transports", "tcp"}}, run_in_processes}};
}

std::vector<TestSetup> every_process_setup() {
  std::vector<TestSetup> setups = process_setups();
  setups.push_back({"ib_processes", "ib", {{"transports", "ib"}}, run_in_processes});
  return setups;
}

void run_roles(const std::vector<RoleSpec>& roles) {
  std::vector<Participant> participants(roles.size());
  for (std::size_t rank = 0; rank < roles.size(); ++rank) {
    participants[rank].body = [&roles, rank](Worker& worker, OobChannel& oob) {
      worker = Worker();
      roles[rank].enter([&] {
        worker = make_worker(roles[rank].settings);
        Role role(worker, oob, rank, roles.size());
        roles[rank].script(role);
        if (!testing::Test::HasFatalFailure()) role.finalize();
      });
    };
  }
  run_in_processes(participants);
}

void connect_pair(Role& me) {
  for (const std::size_t turn : {1, 0}) {
    if (me.rank == turn) me.peer = me.connect(me.other);
    me.barrier();
  }
}

std::string share_listener(Role& me, AcceptHandler handler) {
  std::uint64_t port = 0;
  if (me.rank == 0) {
    port = me.worker.port(me.worker.listen("127.0.0.1:0", std::move(handler)).value()).value();
  }
  return "127.0.0.1:" + std::to_string(port + me.exchange(port));
}

void report(const std::string& what, Duration time) {
  std::cout << what << ": " << std::chrono::duration<double, std::milli>(time).count() << " ms\n";
}

}  // namespace keel::test
