// A peer's credentials and its pidfd.
#include "transports/shm/peer.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "base/error.hpp"
#include "util/units.hpp"

namespace keel::detail::shm {
namespace {

#ifdef SO_PEERPIDFD
constexpr int peer_pidfd_option = SO_PEERPIDFD;
#else
constexpr int peer_pidfd_option = 77;  // from Linux 6.5, which the headers may predate
#endif

// All users that a user namespace does not map show in it as one, the overflow user.
bool is_overflow_user(uid_t user) {
  static const std::string overflow_user = [] {
    const std::vector<std::string> words = words_of_file("/proc/sys/kernel/overflowuid");
    return words.empty() ? "65534" : words.front();
  }();
  return std::to_string(user) == overflow_user;
}

int open_pidfd(int socket, pid_t pid) {
  int pidfd = -1;
  socklen_t size_bytes = sizeof pidfd;
  if (getsockopt(socket, SOL_SOCKET, peer_pidfd_option, &pidfd, &size_bytes) == 0) return pidfd;
  return static_cast<int>(syscall(SYS_pidfd_open, pid, 0));
}

}  // namespace

std::vector<std::string> words_of_file(const char* path) {
  std::array<char, 128> text{};
  return split_list(read_file(path, text));
}

// Descriptors are given out lowest first, so a high number shows that few are left.
bool is_scarce(const Descriptor& descriptor) {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(descriptor.get()) >= limit.rlim_cur / 2;
}

Result<pid_t> identify_peer(const Descriptor& socket) {
  ucred peer{};
  socklen_t size_bytes = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size_bytes) != 0) {
    return system_error("cannot learn the peer's user", errno, Status::unreachable);
  }
  if (peer.uid != geteuid()) {
    return make_error(Status::unreachable,
                      "the peer runs as user {} and this process as user {}, and memory is shared "
                      "only within one user",
                      peer.uid, geteuid());
  }
  if (peer.pid == getpid() || !is_overflow_user(peer.uid)) return peer.pid;
  errno = 0;
  const std::vector<std::string> map = words_of_file("/proc/self/uid_map");
  if (map == std::vector<std::string>{"0", "0", "4294967295"}) return peer.pid;
  if (errno != 0) return system_error("cannot learn the peer's user", errno, Status::unreachable);
  return Error{Status::unreachable,
               "this user namespace hides the peer's user, and memory is shared only within one"};
}

ExitSignal exit_signal(const Descriptor& socket, pid_t pid) {
  if (pid == getpid()) return {};
  Descriptor pidfd = Descriptor::open([&] { return open_pidfd(socket.get(), pid); });
  if (!pidfd) return {.has_exited = errno == ESRCH};
  if (is_scarce(pidfd)) return {};
  return {.descriptor = std::move(pidfd)};
}

bool peer_is_gone(const Descriptor& socket, const Descriptor& exit_descriptor) {
  std::array<pollfd, 2> both{{{socket.get(), POLLRDHUP, 0}, {exit_descriptor.get(), POLLIN, 0}}};
  return retry_interrupted([&] { return poll(both.data(), both.size(), 0); }) > 0;
}

}  // namespace keel::detail::shm
