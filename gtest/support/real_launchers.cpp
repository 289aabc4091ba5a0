// Runs participants on threads or in forked children, joined by Unix sockets.
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <system_error>

#include "support/launcher.hpp"

namespace keel::test {
namespace {

using WallClock = std::chrono::steady_clock;

// This exceeds `wait_limit`, whose failure says better what is stuck, and is below CTest's limit.
constexpr auto run_limit = 4 * wait_limit;
constexpr std::size_t max_message_bytes = 16 * kib;

void require_call(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

class SocketChannel final : public OobChannel {
 public:
  SocketChannel() = default;
  SocketChannel(const SocketChannel&) = delete;
  SocketChannel& operator=(const SocketChannel&) = delete;
  ~SocketChannel() override { leave(); }

  static std::vector<SocketChannel> join(std::size_t count) {
    std::vector<SocketChannel> channels(count);
    for (SocketChannel& oob : channels) oob.sockets_.assign(count, -1);
    for (std::size_t one = 0; one < count; ++one) {
      for (std::size_t other = 0; other < one; ++other) {
        std::array<int, 2> ends{};
        require_call(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0,
                     "socketpair");
        channels[one].sockets_[other] = ends[0];
        channels[other].sockets_[one] = ends[1];
      }
    }
    return channels;
  }

  // An extra byte distinguishes an empty message from end of file. A send error means that the
  // receiver has gone, and is ignored.
  void post(std::size_t to, ConstBytes message) override {
    Bytes packet(message.begin(), message.end());
    packet.emplace_back();
    if (packet.size() > max_message_bytes) throw std::length_error("a message is too long");
    while (send(sockets_.at(to), packet.data(), packet.size(), MSG_NOSIGNAL) < 0) {
      if (errno != EINTR) return;
    }
  }

  std::optional<Bytes> take(std::size_t from, Worker* worker) override {
    const auto limit = WallClock::now() + run_limit - wait_limit;
    Bytes message(max_message_bytes);
    while (WallClock::now() < limit) {
      const ssize_t size = recv(sockets_.at(from), message.data(), message.size(), MSG_DONTWAIT);
      if (size > 0) return Bytes(message.begin(), message.begin() + size - 1);
      if (size == 0 || errno != EAGAIN) return std::nullopt;
      if (worker != nullptr && (worker->progress() > 0 || !worker->arm())) continue;
      std::array<pollfd, 2> watched{{{sockets_[from], POLLIN, 0},
                                     {worker == nullptr ? -1 : worker->descriptor(), POLLIN, 0}}};
      poll(watched.data(), watched.size(), std::chrono::milliseconds(wait_limit).count());
    }
    throw std::runtime_error("no message came from participant " + std::to_string(from));
  }

  void retire() override {
    for (const int socket : sockets_) {
      if (socket >= 0) shutdown(socket, SHUT_WR);
    }
  }

  void die(Worker& worker) override {
    if (is_child_) exit_child();
    worker = Worker();
  }

  void run(const Participant& participant) {
    try {
      Worker worker = make_worker(participant.settings, participant.options);
      participant.body(worker, *this);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    retire();
  }

  // GoogleTest prints the child's failures as they happen; the exit code tells the parent.
  [[noreturn]] void run_as_child(const Participant& participant) noexcept {
    is_child_ = true;
    run(participant);
    exit_child();
  }

  void leave() {
    for (const int socket : std::exchange(sockets_, {})) {
      if (socket >= 0) close(socket);
    }
  }

 private:
  [[noreturn]] static void exit_child() {
    (void)std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
  }

  std::vector<int> sockets_;
  bool is_child_ = false;
};

void reap(pid_t child, std::size_t index, WallClock::time_point limit) {
  // The child stays a zombie until the second wait, so its PID cannot be reused before the `kill`.
  const auto ended = std::async(std::launch::async, [child] {
    siginfo_t ignored{};
    waitid(P_PID, static_cast<id_t>(child), &ignored, WEXITED | WNOWAIT);
  });
  if (ended.wait_until(limit) == std::future_status::timeout) {
    ADD_FAILURE() << "participant " << index << " hangs";
    kill(child, SIGKILL);
  }
  ended.wait();
  int status = 0;
  require_call(waitpid(child, &status, 0) == child, "waitpid");
  if (WIFSIGNALED(status)) {
    ADD_FAILURE() << "participant " << index << " died of signal " << WTERMSIG(status);
  } else if (WEXITSTATUS(status) != EXIT_SUCCESS) {
    ADD_FAILURE() << "participant " << index << " failed, with exit code " << WEXITSTATUS(status);
  }
}

}  // namespace

Worker make_worker(const Settings& settings, const WorkerOptions& options) {
  Settings all{{"tcp_interfaces", "lo"}};
  // A test that expects TCP must get it on a host with an RDMA device too.
  if (secure_getenv("KEEL_TRANSPORTS") == nullptr) all.push_back({"transports", "shm,tcp"});
  all.insert(all.end(), settings.begin(), settings.end());
  return Context::create(all)->create_worker(options).value();
}

void run_on_threads(std::span<const Participant> participants) {
  std::vector<SocketChannel> channels = SocketChannel::join(participants.size());
  std::vector<std::future<void>> threads;
  for (std::size_t index = 0; index < participants.size(); ++index) {
    threads.push_back(
        std::async(std::launch::async, [&, index] { channels[index].run(participants[index]); }));
  }
  const auto limit = WallClock::now() + run_limit;
  for (std::size_t index = 0; index < participants.size(); ++index) {
    if (threads[index].wait_until(limit) == std::future_status::timeout) {
      ADD_FAILURE() << "participant " << index << " hangs, and a thread cannot be stopped";
      std::abort();
    }
    threads[index].get();
  }
}

void run_in_processes(std::span<const Participant> participants) {
  std::vector<SocketChannel> channels = SocketChannel::join(participants.size());
  std::vector<pid_t> children;
  (void)std::fflush(nullptr);
  for (std::size_t index = 0; index < participants.size(); ++index) {
    const pid_t child = fork();
    require_call(child >= 0, "fork");
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      for (SocketChannel& oob : channels) {
        if (&oob != &channels[index]) oob.leave();
      }
      channels[index].run_as_child(participants[index]);
    }
    children.push_back(child);
  }
  channels.clear();
  const auto limit = WallClock::now() + run_limit;
  for (std::size_t index = 0; index < children.size(); ++index) reap(children[index], index, limit);
}

}  // namespace keel::test
