// Lets a test that was started by root run without root's privileges.
#pragma once

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "util/non_movable.hpp"

namespace keel::test {

/// The process is an ordinary user for as long as this lives. Make it before any worker.
class OrdinaryUser : NonMovable {
 public:
  OrdinaryUser() {
    // Some limits apply to all of a user's processes together, so each process takes its own ID.
    if (was_root_) become(static_cast<uid_t>(100'000 + getpid()));
  }
  ~OrdinaryUser() {
    if (was_root_) become(0);
  }

 private:
  // The saved user ID stays root's, so that the destructor can become root again.
  static void become(uid_t user) {
    EXPECT_EQ(setresuid(user, user, 0), 0);
    prctl(PR_SET_DUMPABLE, 1);
  }

  bool was_root_ = geteuid() == 0;
};

}  // namespace keel::test
