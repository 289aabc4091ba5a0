// The lock of the thread-safe mode.
#include "base/recursive_lock.hpp"

#include <gtest/gtest.h>

#include <mutex>
#include <thread>
#include <vector>

namespace keel::detail {
namespace {

TEST(RecursiveLock, AThreadHoldsItUntilItsOutermostUnlock) {
  static constexpr int thread_count = 4;
  static constexpr int rounds = 20'000;
  RecursiveLock lock;
  int total = 0;
  const auto add = [&] {
    for (int round = 0; round < rounds; ++round) {
      const std::lock_guard outer(lock);
      const int before = [&] {
        const std::lock_guard inner(lock);
        return total;
      }();
      if (round % 1000 == 0) std::this_thread::yield();
      total = before + 1;
    }
  };
  {
    std::vector<std::jthread> threads(thread_count);
    for (std::jthread& thread : threads) thread = std::jthread(add);
  }
  EXPECT_EQ(total, thread_count * rounds);
}

}  // namespace
}  // namespace keel::detail
