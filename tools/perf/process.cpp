// The system calls behind pinning and the child process.
#include "perf/process.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace keel::perf {
namespace {

[[noreturn]] void throw_errno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

}  // namespace

void pin_to_cpu(unsigned cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof(set), &set) != 0) {
    throw std::runtime_error(fmt::format("--cpus: this process may not run on CPU {}", cpu));
  }
}

Child::Child(const std::function<int(const AnnouncePort&)>& body) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) throw_errno("cannot make a pipe");
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) throw_errno("cannot start the listening side");
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(EXIT_FAILURE);  // It died before the line above.
    std::exit(body([&ends](std::uint16_t port) {
      if (write(ends[1], &port, sizeof(port)) < 0) throw_errno("cannot announce the port");
    }));
  }
  close(ends[1]);
  pipe_ = ends[0];
}

Child::~Child() {
  if (pid_ != 0) finish({});
  close(pipe_);
}

std::uint16_t Child::port() const {
  std::uint16_t port = 0;
  if (TEMP_FAILURE_RETRY(read(pipe_, &port, sizeof(port))) != sizeof(port)) {
    throw std::runtime_error("there is nothing to connect to");
  }
  return port;
}

std::string Child::finish(std::chrono::milliseconds patience) {
  const pid_t pid = std::exchange(pid_, 0);
  pollfd hang_up{.fd = pipe_, .events = 0, .revents = 0};
  const bool ended = TEMP_FAILURE_RETRY(poll(&hang_up, 1, static_cast<int>(patience.count()))) > 0;
  if (!ended) kill(pid, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
  if (!ended) return "did not end, and was killed";
  if (WIFSIGNALED(status)) return fmt::format("was ended by signal {}", WTERMSIG(status));
  if (WEXITSTATUS(status) != 0) return fmt::format("exited with status {}", WEXITSTATUS(status));
  return {};
}

}  // namespace keel::perf
