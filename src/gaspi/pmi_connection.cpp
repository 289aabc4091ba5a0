// Connects to a PMI-1 launcher, and writes and reads its lines.
#include "gaspi/pmi_connection.hpp"

#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <stdexcept>

namespace keel::gaspi {
namespace {

constexpr std::size_t most_pmi_line_bytes = std::size_t{64} << 10;

// Zero if the descriptor is closed.
ino_t inode_of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

// Returns a socket, or the negated error. It is never 0, 1 or 2, where a program would print.
int connect_socket(const addrinfo& address) {
  const int first = socket(address.ai_family, address.ai_socktype | SOCK_CLOEXEC, 0);
  if (first < 0) return -errno;
  const bool is_connected = connect(first, address.ai_addr, address.ai_addrlen) == 0;
  const int moved = is_connected ? fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
  const int result = moved < 0 ? -errno : moved;
  close(first);
  return result;
}

}  // namespace

PmiConnection::PmiConnection(int socket)
    : socket_(socket), inode_(inode_of(socket)), owner_(getpid()) {}

std::unique_ptr<PmiConnection> PmiConnection::dial(const std::string& host_port) {
  const auto failure = [&](const char* cause) {
    return std::runtime_error("PMI: cannot reach the launcher at PMI_PORT '" + host_port +
                              "': " + cause + "; start mpiexec without -pmi-port");
  };
  const std::size_t colon = host_port.rfind(':');
  if (colon == std::string::npos) throw failure("it is not HOST:PORT");
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host_port.substr(0, colon).c_str(),
                                host_port.substr(colon + 1).c_str(), &hints, &found);
  if (error != 0) throw failure(gai_strerror(error));
  int result = -EADDRNOTAVAIL;
  for (const addrinfo* address = found; address != nullptr && result < 0;
       address = address->ai_next) {
    result = connect_socket(*address);
  }
  freeaddrinfo(found);
  if (result < 0) throw failure(std::strerror(-result));
  return std::make_unique<PmiConnection>(result);
}

std::string PmiConnection::call(const std::string& command, const Patience& patience) {
  const std::string line = "cmd=" + command + '\n';
  const ssize_t count = TEMP_FAILURE_RETRY(send(socket_, line.data(), line.size(), MSG_NOSIGNAL));
  if (count != std::ssize(line)) {
    throw std::runtime_error(std::string("PMI: cannot write to the launcher: ") +
                             std::strerror(errno));
  }
  std::string answer = read_line(patience);
  if (answer.empty() ||
      (answer.find(" rc=") != std::string::npos && pmi_field(answer, "rc") != "0")) {
    throw std::runtime_error("PMI: '" + command.substr(0, command.find(' ')) + "' got '" + answer +
                             "'");
  }
  return answer;
}

// The launcher speaks only when asked, so this never takes bytes that are meant for MPI.
std::string PmiConnection::read_line(const Patience& patience) {
  while (unread_.find('\n') == std::string::npos) {
    if (unread_.size() > most_pmi_line_bytes)
      throw std::runtime_error("PMI: the launcher has sent a line of more than 64 KiB");
    if (patience.has_run_out()) throw std::runtime_error("PMI: the launcher does not answer");
    pollfd readable{.fd = socket_, .events = POLLIN, .revents = 0};
    if (poll(&readable, 1, 1000) <= 0) continue;  // The socket may be one that does not block.
    std::array<char, 1024> chunk{};
    const ssize_t count = TEMP_FAILURE_RETRY(recv(socket_, chunk.data(), chunk.size(), 0));
    if (count <= 0) throw std::runtime_error("PMI: the launcher has gone");
    unread_.append(chunk.data(), count);
  }
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

bool PmiConnection::is_usable() const {
  pollfd hang_up{.fd = socket_, .events = POLLRDHUP, .revents = 0};
  return getpid() == owner_ && inode_of(socket_) == inode_ && poll(&hang_up, 1, 0) <= 0;
}

std::string pmi_field(const std::string& line, const std::string& key) {
  const std::size_t found = line.find(' ' + key + '=');
  if (found == std::string::npos) throw std::runtime_error("PMI: no " + key + " in '" + line + "'");
  const std::size_t start = found + key.size() + 2;
  return line.substr(start, line.find(' ', start) - start);
}

}  // namespace keel::gaspi
