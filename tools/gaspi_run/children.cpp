// Children stay in the launcher's process group, so that job control and rank 0's terminal work.
//
// A process that is killed cannot clean up, so the launcher is two processes. The one that the user
// has started only forwards signals. Its child, the keeper, does the work. When either ends, the
// other kills all that is left.
#include "gaspi_run/children.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <system_error>

#include "util/units.hpp"

namespace keel::run {
namespace {

int checked(int result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

// A child's ID cannot be reused before this process reaps it.
void kill_own_children() {
  DIR* processes = opendir("/proc");
  if (processes == nullptr) return;
  while (const dirent* entry = readdir(processes)) {
    const auto pid = parse_number(entry->d_name);
    if (!pid) continue;
    siginfo_t info{};
    const bool is_child = waitid(P_PID, *pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
    if (is_child) kill(static_cast<pid_t>(*pid), SIGKILL);
  }
  closedir(processes);
}

// Orphans become this process's children, one generation after another.
void kill_descendants() {
  for (pid_t ended = 0; (ended = waitpid(-1, nullptr, WNOHANG)) >= 0;) {
    if (ended > 0) continue;
    kill_own_children();
    usleep(1000);
  }
}

int exit_code(int status) {
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

// Added to a signal's number on its way to the keeper.
constexpr int from_terminal = 128;

[[noreturn]] void serve_keeper(pid_t keeper, int line, const sigset_t& watched) {
  int status = 0;
  while (waitpid(keeper, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int number = sigwaitinfo(&watched, &info);
    if (number < 0 || number == SIGCHLD) continue;
    const bool is_from_terminal = info.si_code == SI_KERNEL && number != SIGHUP;
    const auto byte = static_cast<unsigned char>(number + (is_from_terminal ? from_terminal : 0));
    send(line, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }
  kill_descendants();
  _exit(exit_code(status));
}

// Returns only in the keeper, with the descriptor on which signals come.
int become_keeper(const sigset_t& watched) {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t keeper = checked(fork(), "cannot start a process");
  close(ends[keeper == 0 ? 1 : 0]);
  if (keeper != 0) serve_keeper(keeper, ends[1], watched);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_NAME, "gaspi_keeper");  // Killing the launcher by its name spares this one.
  return ends[0];
}

}  // namespace

Children::Children(bool is_agent) : is_agent_(is_agent) {
  sigset_t watched;
  sigemptyset(&watched);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2})
    sigaddset(&watched, number);
  sigset_t blocked = watched;
  sigaddset(&blocked, SIGPIPE);
  std::signal(SIGCHLD, SIG_DFL);
  pthread_sigmask(SIG_BLOCK, &blocked, &original_mask_);
  signals_ = become_keeper(watched);
  sigemptyset(&watched);
  sigaddset(&watched, SIGCHLD);
  endings_ = checked(signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd");
}

Children::~Children() {
  kill_descendants();
  close(signals_);
  close(endings_);
}

pid_t Children::spawn(Words command, const Words& environment, int input, bool is_shell) {
  std::vector<char*> argv;
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  const pid_t parent = getpid();
  const pid_t pid = checked(fork(), "cannot start a process");
  if (pid != 0) return pid;

  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
  // A remote shell ignores the terminal's signals so as to forward them. Ranks must not inherit
  // that.
  for (const int number : {SIGINT, SIGQUIT}) {
    if (is_shell || is_agent_) std::signal(number, is_shell ? SIG_IGN : SIG_DFL);
  }
  pthread_sigmask(SIG_SETMASK, &original_mask_, nullptr);
  dup2(input >= 0 ? input : open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  for (const std::string& entry : environment) putenv(const_cast<char*>(entry.c_str()));
  execvp(argv[0], argv.data());
  // A program in the working directory may be named without "./".
  if (errno == ENOENT && !is_shell) execv(argv[0], argv.data());
  const int error = errno;
  std::fprintf(stderr, "gaspi_run: cannot run %s: %s\n", argv[0], std::strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

void Children::start_rank(unsigned rank, const Words& command, const Words& environment) {
  const int input = rank == 0 && !is_agent_ ? STDIN_FILENO : -1;
  children_[spawn(command, environment, input, false)] = {"rank " + std::to_string(rank), {rank}};
}

void Children::start_shell(const std::string& host, const Words& command, std::string spec,
                           const std::vector<unsigned>& ranks) {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()),
          "cannot start a remote shell");
  children_[spawn(command, {}, ends[0], true)] = {"the remote shell to " + host, ranks, ends[1],
                                                  std::move(spec)};
  close(ends[0]);
}

void Children::forward_signal(int signal, bool is_from_terminal) {
  const bool asks_to_end = signal == SIGINT || signal == SIGTERM;
  for (auto& [pid, child] : children_) {
    if (child.input < 0) {
      if (!is_from_terminal) kill(pid, signal);  // A terminal signals the whole group itself.
    } else if (asks_to_end && was_asked_to_end_) {
      kill(pid, SIGKILL);  // The shell may be stuck on a host that does not answer.
    } else {
      child.unsent += static_cast<char>(signal);
    }
  }
  was_asked_to_end_ |= asks_to_end;
}

void Children::reap(const std::function<void(unsigned rank)>& on_ended) {
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
    const auto ended = children_.extract(pid);
    if (!ended) continue;
    const Child& child = ended.mapped();
    const int code = exit_code(status);
    if (WIFSIGNALED(status)) {
      std::fprintf(stderr, "gaspi_run: %s was ended by signal %d (%s)\n", child.name.c_str(),
                   WTERMSIG(status), strsignal(WTERMSIG(status)));
    } else if (code != 0) {
      std::fprintf(stderr, "gaspi_run: %s exited with status %d\n", child.name.c_str(), code);
    }
    if (first_failure_ == 0) first_failure_ = code;
    if (child.input >= 0) close(child.input);
    for (const unsigned rank : child.ranks) on_ended(rank);
  }
}

int Children::wait(Worker& worker, const std::function<void(unsigned rank)>& on_ended) {
  while (!children_.empty()) {
    std::vector<pollfd> watched{{is_agent_ ? STDIN_FILENO : -1, POLLIN, 0},
                                {signals_, POLLIN, 0},
                                {endings_, POLLIN, 0},
                                {worker.descriptor(), POLLIN, 0}};
    for (auto& [pid, child] : children_) {
      if (child.unsent.empty()) continue;
      const ssize_t count =
          send(child.input, child.unsent.data(), child.unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (count >= 0 || errno != EAGAIN)
        child.unsent.erase(0, static_cast<std::size_t>(count));  // All, on an error.
      if (!child.unsent.empty()) watched.push_back({child.input, POLLOUT, 0});
    }
    poll(watched.data(), watched.size(), worker.arm() ? -1 : 0);
    worker.progress();
    for (const pollfd& source : {watched[0], watched[1]}) {
      if (source.revents == 0) continue;
      unsigned char byte = 0;
      if (read(source.fd, &byte, 1) != 1) return 128 + SIGHUP;
      forward_signal(byte % from_terminal, byte >= from_terminal);
    }
    for (signalfd_siginfo info{}; read(endings_, &info, sizeof info) > 0;) reap(on_ended);
  }
  return first_failure_;
}

}  // namespace keel::run
