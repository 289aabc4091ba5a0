// A descriptor is closed once, and a forked child neither holds it nor closes its successor.
#include "base/descriptor.hpp"

#include <gtest/gtest.h>

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "support/user.hpp"

namespace keel::detail {
namespace {

Descriptor open_event() {
  return Descriptor::open([] { return eventfd(0, EFD_CLOEXEC); });
}

bool is_open(int number) { return fcntl(number, F_GETFD) >= 0; }

TEST(Descriptor, ItIsClosedByItsLastOwnerOnly) {
  Descriptor kept = open_event();
  const int replaced = kept.get();
  int number = -1;
  {
    Descriptor first = open_event();
    number = first.get();
    kept = std::move(first);
  }
  EXPECT_FALSE(is_open(replaced));
  EXPECT_TRUE(is_open(number));
  kept.reset();
  EXPECT_FALSE(kept);
  EXPECT_FALSE(is_open(number));
}

TEST(Descriptor, AFailedOpenAndAResetLeaveErrnoForTheCaller) {
  Descriptor other = open_event();
  const Descriptor failed = Descriptor::open([] { return dup(-1); });
  other.reset();
  EXPECT_EQ(errno, EBADF);
  EXPECT_FALSE(failed);
}

TEST(Descriptor, AChildLosesItAndMayUseItsNumberForSomethingElse) {
  Descriptor inherited = open_event();
  const int number = inherited.get();
  const auto in_child = [&] {
    if (is_open(number)) _exit(1);
    if (dup2(STDERR_FILENO, number) != number) _exit(2);
    inherited.reset();
    _exit(is_open(number) && open_event() ? 0 : 3);
  };
  EXPECT_EXIT(in_child(), testing::ExitedWithCode(0), "");
  EXPECT_TRUE(is_open(number));
}

TEST(Descriptor, AChildKeepsWhatTheProgramOpenedUnderAReleasedNumber) {
  const int number = open_event().get();
  ASSERT_EQ(dup2(STDERR_FILENO, number), number);
  EXPECT_EXIT(_exit(is_open(number) ? 0 : 1), testing::ExitedWithCode(0), "");
  close(number);
}

void expect_without_standard_streams(bool (*body)()) {
  const auto in_child = [&] {
    if (!test::become_ordinary_user()) _exit(2);
    for (const int number : {0, 1, 2}) close(number);
    _exit(body() ? 0 : 1);
  };
  EXPECT_EXIT(in_child(), testing::ExitedWithCode(0), "");
}

TEST(Descriptor, ItNeverHasAStandardStreamsNumberEvenForAMoment) {
  expect_without_standard_streams([] {
    int first_number = -1;
    bool print_has_failed = false;
    const Descriptor made = Descriptor::open([&] {
      first_number = eventfd(0, EFD_CLOEXEC);
      print_has_failed = eventfd_write(STDOUT_FILENO, 1) != 0 && errno == EBADF;
      return first_number;
    });
    return first_number > 2 && print_has_failed && !is_open(0) && !is_open(1) && !is_open(2);
  });
}

TEST(Descriptor, ItMovesOffAStreamThatIsClosedWhileItOpens) {
  expect_without_standard_streams([] {
    const Descriptor made = Descriptor::open([] { return close(1), eventfd(0, EFD_CLOEXEC); });
    return made.get() > 2 && !is_open(1);
  });
}

TEST(Descriptor, GuardsNestAndLeaveTheProgramsNewStreamAlone) {
  expect_without_standard_streams([] {
    {
      const StdioGuard outer;
      const Descriptor stream = open_event();
      if (eventfd(0, 0) <= 2 || dup2(stream.get(), 1) != 1) return false;
    }
    return !is_open(0) && is_open(1) && !is_open(2);
  });
}

TEST(Descriptor, OnlyAnInterruptedCallIsRepeated) {
  int calls = 0;
  const auto fail = [&] {
    errno = ++calls < 3 ? EINTR : EAGAIN;
    return -1;
  };
  EXPECT_EQ(retry_interrupted(fail), -1);
  EXPECT_EQ(calls, 3);
}

}  // namespace
}  // namespace keel::detail
