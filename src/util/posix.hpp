// Small wrappers of calls for descriptors and host names.
#pragma once

#include <fcntl.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace keel::inline util {

/// Renumbers a descriptor that is 0, 1 or 2, where a stray print would land, and returns any other
/// number unchanged. On failure it closes the descriptor, and returns -1 with `errno` set.
[[nodiscard]] inline int move_above_stderr(int number) noexcept {
  if (number < 0 || number > STDERR_FILENO) return number;
  const int moved = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(number);
  if (moved < 0) errno = EMFILE;
  return moved;
}

/// What `getaddrinfo` finds for stream sockets. `first` is null if `error` is not zero.
struct AddressList {
  AddressList(const char* host, const char* port, int flags) {
    addrinfo hints{};
    hints.ai_flags = flags;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    error = getaddrinfo(host, port, &hints, &found);
    if (error == 0) first.reset(found);
  }

  std::unique_ptr<addrinfo, void (*)(addrinfo*)> first{nullptr, freeaddrinfo};
  int error = 0;
};

/// Splits "host:port" at its last colon, and takes the brackets off an IPv6 host.
[[nodiscard]] inline std::pair<std::string, std::string> split_host_port(std::string_view text) {
  std::string_view host = text.substr(0, text.rfind(':'));
  const std::string_view port = text.substr(std::min(host.size() + 1, text.size()));
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return {std::string(host), std::string(port)};
}

}  // namespace keel::inline util
