// What the kernel says about the process at the other end of a Unix socket.
#pragma once

#include <sys/types.h>

#include "base/descriptor.hpp"
#include "keel/status.hpp"

namespace keel::detail::shm {

/// The peer's PID, which is zero if it is in a PID namespace that this process cannot see. Fails
/// with `unreachable` unless the peer is known to have this process's effective user.
Result<pid_t> identify_peer(const Descriptor& socket);

/// Whether half or more of the process's descriptors were in use when this one was opened.
[[nodiscard]] bool is_scarce(const Descriptor& descriptor);

struct ExitSignal {
  Descriptor descriptor{};  // becomes readable when the process exits; may be empty
  bool has_exited = false;
};

/// Tells of an exit also if a child keeps the peer's socket open. It comes without a descriptor if
/// the kernel has none to give, or this process has few to spare.
[[nodiscard]] ExitSignal exit_signal(const Descriptor& socket, pid_t pid);

/// Asks the kernel now whether the peer has hung up or exited.
[[nodiscard]] bool peer_is_gone(const Descriptor& socket, const Descriptor& exit_descriptor);

}  // namespace keel::detail::shm
