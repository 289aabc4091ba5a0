// Connects to a PMI-1 launcher, and writes and reads its lines.
#include "gaspi/pmi_connection.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <stdexcept>

#include "util/posix.hpp"

namespace keel::gaspi {
namespace {

constexpr std::size_t max_pmi_line_bytes = std::size_t{64} << 10;

// Zero if the descriptor is closed.
ino_t inode_of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

// Returns a socket, or the negated `errno`.
int connect_socket(const addrinfo& address) {
  const int number = move_above_stderr(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (number < 0) return -errno;
  if (connect(number, address.ai_addr, address.ai_addrlen) == 0) return number;
  const int error = errno;
  close(number);
  return -error;
}

}  // namespace

PmiConnection::PmiConnection(int socket)
    : socket_(socket), inode_(inode_of(socket)), owner_(getpid()) {}

std::unique_ptr<PmiConnection> PmiConnection::dial(const std::string& host_port) {
  const auto failure = [&](const char* cause) {
    return std::runtime_error("PMI: cannot reach the launcher at PMI_PORT '" + host_port +
                              "': " + cause + "; start mpiexec without -pmi-port");
  };
  if (host_port.find(':') == std::string::npos) throw failure("it is not HOST:PORT");
  const auto [host, port] = split_host_port(host_port);
  const AddressList found(host.c_str(), port.c_str(), AI_NUMERICSERV);
  if (found.error != 0) throw failure(gai_strerror(found.error));
  int result = -EADDRNOTAVAIL;
  for (const addrinfo* each = found.first.get(); each != nullptr && result < 0;
       each = each->ai_next) {
    result = connect_socket(*each);
  }
  if (result < 0) throw failure(std::strerror(-result));
  return std::make_unique<PmiConnection>(result);
}

std::string PmiConnection::call(const std::string& command, const Deadline& deadline) {
  const std::string line = "cmd=" + command + '\n';
  const ssize_t count = TEMP_FAILURE_RETRY(send(socket_, line.data(), line.size(), MSG_NOSIGNAL));
  if (count != std::ssize(line)) {
    throw std::runtime_error(std::string("PMI: cannot write to the launcher: ") +
                             std::strerror(errno));
  }
  std::string reply = read_line(deadline);
  if (reply.empty() || (reply.find(" rc=") != std::string::npos && pmi_field(reply, "rc") != "0")) {
    throw std::runtime_error("PMI: '" + command.substr(0, command.find(' ')) + "' got '" + reply +
                             "'");
  }
  return reply;
}

// The launcher sends only replies, so this never takes bytes that are meant for MPI.
std::string PmiConnection::read_line(const Deadline& deadline) {
  while (unread_.find('\n') == std::string::npos) {
    if (unread_.size() > max_pmi_line_bytes)
      throw std::runtime_error("PMI: the launcher has sent a line of more than 64 KiB");
    if (deadline.has_expired()) throw std::runtime_error("PMI: the launcher does not answer");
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
