// Drops root privileges, because the kernel exempts root from the limits that tests check.
#pragma once

#include <sys/prctl.h>
#include <unistd.h>

namespace keel::test {

/// Call it in a child process. Some limits apply to all of a user's processes together, so each
/// child takes a user ID of its own. Returns false if the system refuses.
[[nodiscard]] inline bool become_ordinary_user() {
  if (geteuid() != 0) return true;
  // A change of user clears both of these settings.
  int death_signal = 0;
  return prctl(PR_GET_PDEATHSIG, &death_signal) == 0 &&
         setuid(static_cast<uid_t>(100'000 + getpid())) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0 &&
         prctl(PR_SET_PDEATHSIG, death_signal) == 0;
}

}  // namespace keel::test
