// The lock excludes other threads, with and without a bias.
#include "util/recursive_lock.hpp"

#include <gtest/gtest.h>

#include <atomic>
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

TEST(RecursiveLock, AnotherThreadRevokesTheBiasUnlessItRestoresIt) {
  RecursiveLock lock;
  lock.enable_bias();
  if (!lock.try_lock_biased()) GTEST_SKIP() << "the kernel refuses membarrier";
  lock.unlock_biased();

  std::jthread([&] {
    EXPECT_FALSE(lock.try_lock_biased());
    lock.lock();
    lock.unlock_and_restore_bias();
  }).join();
  // The biased thread keeps its bias also when it takes the slow path.
  lock.lock();
  lock.unlock_biased();
  ASSERT_TRUE(lock.try_lock_biased());
  lock.unlock_biased();

  std::jthread([&] { const std::lock_guard guard(lock); }).join();
  EXPECT_FALSE(lock.try_lock_biased());
}

TEST(RecursiveLock, TheBiasedThreadAndThoseThatRevokeItsBiasExcludeEachOther) {
  static constexpr int rounds = 500;
  RecursiveLock lock;
  lock.enable_bias();
  long total = 0;
  long own_rounds = 0;
  std::atomic<int> running = 2;
  const auto revoke = [&] {
    for (int round = 0; round < rounds; ++round) {
      lock.lock();
      const long before = total;
      if (round % 50 == 0) std::this_thread::yield();
      total = before + 1;
      lock.unlock_and_restore_bias();
    }
    --running;
  };
  {
    const std::jthread one(revoke);
    const std::jthread two(revoke);
    for (; running > 0; ++own_rounds) {
      if (!lock.try_lock_biased()) lock.lock();
      ++total;
      lock.unlock_biased();
    }
  }
  EXPECT_EQ(total, own_rounds + 2L * rounds);
}

}  // namespace
}  // namespace keel::detail
