// Gives up root, to which the kernel does not apply the limits that other users meet.
#pragma once

#include <sys/prctl.h>
#include <unistd.h>

namespace keel::test {

/// Call it in a child. Some limits count for all of a user's processes, so each takes a user of its
/// own. False if the system refuses.
[[nodiscard]] inline bool become_ordinary_user() {
  if (geteuid() != 0) return true;
  // A change of user clears both of these settings.
  int death_signal = 0;
  return prctl(PR_GET_PDEATHSIG, &death_signal) == 0 &&
         setuid(static_cast<uid_t>(100'000 + getpid())) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0 &&
         prctl(PR_SET_PDEATHSIG, death_signal) == 0;
}

}  // namespace keel::test
