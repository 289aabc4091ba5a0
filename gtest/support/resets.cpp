// Connecting a TCP socket to AF_UNSPEC aborts its connection, and needs no privilege. It is
// a bare system call, since ThreadSanitizer takes `connect` to make the descriptor anew, and would
// report the threads that use it.
#include "support/resets.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace keel::test {

std::size_t reset_tcp_connections() {
  constexpr int most_descriptors = 256;
  std::size_t count = 0;
  for (int descriptor = 0; descriptor < most_descriptors; ++descriptor) {
    tcp_info info{};
    socklen_t size_bytes = sizeof info;
    const sockaddr nowhere{AF_UNSPEC, {}};
    if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size_bytes) == 0 &&
        info.tcpi_state == TCP_ESTABLISHED &&
        syscall(SYS_connect, descriptor, &nowhere, sizeof nowhere) == 0) {
      ++count;
    }
  }
  return count;
}

}  // namespace keel::test
