// What the kernel says about the process at the other end of a Unix socket.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "keel/status.hpp"

namespace keel::detail::shm {

/// The peer's PID, which is zero if it is in a PID namespace that this process cannot see. Fails
/// with `unreachable` unless the peer is known to have this process's effective user.
Result<pid_t> identify_peer(const Descriptor& socket);

/// Whether half or more of the process's descriptors were in use when this one was opened.
[[nodiscard]] bool is_scarce(const Descriptor& descriptor);

/// The words of a short file in /proc, or none if it cannot be read.
[[nodiscard]] std::vector<std::string> words_of_file(const char* path);

struct ExitSignal {
  Descriptor descriptor{};  // becomes readable when the process exits; may be empty
  bool has_exited = false;
};

/// A pidfd, which reports the peer's exit even if its child keeps the socket open. The descriptor
/// is empty if the kernel has no pidfds, or if this process has few descriptors to spare.
[[nodiscard]] ExitSignal exit_signal(const Descriptor& socket, pid_t pid);

/// Asks the kernel now whether the peer has hung up or exited.
[[nodiscard]] bool peer_is_gone(const Descriptor& socket, const Descriptor& exit_descriptor);

}  // namespace keel::detail::shm
