// Spawns a program with both its output streams on one pipe.
#include "tools/program.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <iterator>
#include <sstream>
#include <stdexcept>
#include <utility>
#include <vector>

namespace keel::test {

Program::Program(const std::string& path, const std::string& arguments, Output output) {
  // setpriv makes the kernel kill the program if the test is killed.
  std::vector<std::string> words = {"setpriv", "--pdeathsig=KILL", "env", "KEEL_TCP_INTERFACES=lo",
                                    path};
  std::istringstream stream(arguments);
  words.insert(words.end(), std::istream_iterator<std::string>(stream), {});
  std::vector<char*> argv(words.size() + 1);
  for (std::size_t index = 0; index < words.size(); ++index) argv[index] = words[index].data();

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("cannot make a pipe");
  pipe_ = ends[0];
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  if (output != Output::captured) posix_spawn_file_actions_addclose(&actions, STDOUT_FILENO);
  if (output == Output::full_device) {
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/full", O_WRONLY, 0);
  }
  const int error = posix_spawnp(&pid_, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) throw std::runtime_error("cannot start " + path);
}

Program::~Program() {
  close(pipe_);
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::optional<std::string> Program::await_line(std::string_view text) {
  do {
    const std::size_t found = output_.find(text);
    const std::size_t end = output_.find('\n', found);
    if (end == std::string::npos) continue;
    return output_.substr(found + text.size(), end - found - text.size());
  } while (read_more());
  return std::nullopt;
}

int Program::finish() {
  // The program's children hold the pipe too, so this also waits for them.
  while (read_more()) continue;
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

bool Program::read_more() {
  constexpr int wait_limit_ms = 60'000;
  pollfd readable{.fd = pipe_, .events = POLLIN, .revents = 0};
  if (poll(&readable, 1, wait_limit_ms) <= 0)
    throw std::runtime_error("it hangs after: " + output_);
  std::array<char, 4096> chunk{};
  const ssize_t count = read(pipe_, chunk.data(), chunk.size());
  if (count > 0) output_.append(chunk.data(), static_cast<std::size_t>(count));
  return count > 0;
}

}  // namespace keel::test
