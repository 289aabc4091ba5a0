// The child stays in keel-run's process group, so that job control and the terminal work.
#include "run/command.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <string>
#include <system_error>

namespace keel::run {
namespace {

[[noreturn]] void fail_to_execute(const char* program) {
  const int error = errno;
  std::fprintf(stderr, "keel-run: cannot run %s: %s\n", program, std::strerror(error));
  _exit(error == ENOENT ? not_found : cannot_execute);
}

// Lets a blocked signal take its effect on this process.
void raise_unblocked(int number) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  raise(number);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  sigprocmask(SIG_BLOCK, &only, nullptr);
}

// A terminal signals the whole process group, except that only a session's leader gets a hangup.
bool has_reached_child(const siginfo_t& info) {
  if (info.si_code != SI_KERNEL || info.si_signo == SIGALRM) return false;
  return info.si_signo != SIGHUP || getsid(0) != getpid();
}

// A pipe's other end must see it close when the command closes it.
void close_all_but_stderr() {
  close(STDIN_FILENO);
  close(STDOUT_FILENO);
#ifdef SYS_close_range
  syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
#endif
}

}  // namespace

void execute(char** command) {
  execvp(command[0], command);
  fail_to_execute(command[0]);
}

void execute_rank(char** command) {
  const char* path = std::getenv("OMPI_exec_path");
  if (path != nullptr && std::strchr(command[0], '/') == nullptr) {
    std::istringstream directories(path);
    for (std::string directory; std::getline(directories, directory, ':');) {
      execv((directory + '/' + command[0]).c_str(), command);
    }
  }
  execvp(command[0], command);
  if (errno == ENOENT) execv(command[0], command);
  fail_to_execute(command[0]);
}

int supervise(char** command) {
  sigset_t all;
  sigset_t earlier_mask;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &earlier_mask);
  // While SIGCHLD is ignored, a child leaves no status.
  const auto earlier_action = std::signal(SIGCHLD, SIG_DFL);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (child == 0) {
    // SIGKILL cannot be forwarded.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(own_failure);
    std::signal(SIGCHLD, earlier_action);
    sigprocmask(SIG_SETMASK, &earlier_mask, nullptr);
    execute(command);
  }

  close_all_but_stderr();
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int number = sigwaitinfo(&all, &info);
    if (number < 0 || number == SIGCHLD) continue;
    if (!has_reached_child(info)) kill(child, number);
    if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) raise_unblocked(number);
  }
  return status;
}

void end_like(int status) {
  if (!WIFSIGNALED(status)) _exit(WEXITSTATUS(status));
  prctl(PR_SET_DUMPABLE, 0);  // A core file of this process would overwrite the command's.
  std::signal(WTERMSIG(status), SIG_DFL);
  raise_unblocked(WTERMSIG(status));
  _exit(128 + WTERMSIG(status));  // A container's first process is immune to its own signals.
}

}  // namespace keel::run
