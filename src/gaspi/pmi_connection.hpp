// A connection to a launcher that speaks PMI-1: lines of `key=value` words.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "gaspi/deadline.hpp"

namespace keel::gaspi {

/// Its functions throw an exception if the launcher has gone, refuses or sends a bad reply. It
/// never closes its socket, since the launcher would take that for the death of the process.
class PmiConnection {
 public:
  explicit PmiConnection(int socket);
  /// Connects to "host:port".
  static std::unique_ptr<PmiConnection> dial(const std::string& host_port);

  /// Sends a command, and returns the first line of the reply.
  std::string call(const std::string& command, const Deadline& deadline = Deadline(GASPI_BLOCK));
  std::string read_line(const Deadline& deadline = Deadline(GASPI_BLOCK));
  /// False in a forked child, and once MPI or the launcher has closed the socket or shut it down.
  [[nodiscard]] bool is_usable() const;

 private:
  int socket_;
  ino_t inode_;
  pid_t owner_;
  std::string unread_;
};

/// The value of `key` in a line of a reply.
std::string pmi_field(const std::string& line, const std::string& key);

}  // namespace keel::gaspi
