// Large transfers go in turns, and hold up neither their caller nor other threads.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include "gaspi/ranks.hpp"

namespace keel::test {
namespace {

constexpr std::size_t mebibyte = 1 << 20;

bool is_resident(void* page) {
  unsigned char flags = 0;
  return mincore(page, 1, &flags) == 0 && (flags & 1) != 0;
}

// Whether another thread gets through a call after `has_begun` and before `has_ended`.
bool gets_in_during(const std::function<void()>& work, const std::function<bool()>& has_begun,
                    const std::function<bool()>& has_ended) {
  bool got_in = false;
  std::atomic<bool> is_over = false;
  std::thread other([&] {
    while (!has_begun() && !is_over) usleep(100);
    gaspi_number_t count = 0;
    EXPECT_OK(gaspi_queue_num(&count));
    got_in = !has_ended();
  });
  work();
  is_over = true;
  other.join();
  return got_in;
}

TEST_P(Gaspi, LargeTransfersArriveWholeAndInOrder) {
  if (!on_ranks(2)) return;
  constexpr std::size_t bytes = 9 * mebibyte + 8;
  constexpr std::size_t count = bytes / 8;
  make_segment(3 * count);
  for (const gaspi_timeout_t timeout :
       {gaspi_timeout_t{GASPI_TEST}, gaspi_timeout_t{GASPI_BLOCK}}) {
    for (std::size_t index = 0; index < count; index += 1024) words[index] = index + timeout + 7;
    EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
    EXPECT_OK(gaspi_write(0, 0, next(), 0, bytes, bytes, 1, timeout));
    EXPECT_OK(gaspi_notify(0, next(), 0, 1, 2, timeout));
    await_signal();
    EXPECT_EQ(words[2 * count - 1], words[count - 1]);
    EXPECT_EQ(std::memcmp(words, words + count, bytes), 0);
    EXPECT_OK(gaspi_read_notify(0, 2 * bytes, next(), 0, 0, bytes, 1, 1, timeout));
    await_signal(1);
    EXPECT_EQ(std::memcmp(words, words + 2 * count, bytes), 0);
    EXPECT_OK(gaspi_wait(1, GASPI_BLOCK));
    EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  }

  // A barrier and the end of the job both wait for what has not left yet.
  for (const std::uint64_t mark : {1, 2}) {
    if (rank == 0) {
      words[count - 1] = mark;
      EXPECT_OK(gaspi_write(0, 0, 1, 0, mark * bytes, bytes, 1, GASPI_TEST));
    }
    if (rank == 0 && mark == 2) break;
    EXPECT_EQ(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK), mark == 1 ? GASPI_SUCCESS : GASPI_ERROR);
    EXPECT_TRUE(rank == 0 || words[(mark + 1) * count - 1] == mark);
  }
  EXPECT_OK(gaspi_proc_term(GASPI_BLOCK));
}

TEST_P(Gaspi, APurgeAndADeathEndWhatHasNotLeft) {
  if (!on_ranks_that_copy(2, 1, killed_status)) return;
  std::vector<std::byte> bound(32 * mebibyte);
  EXPECT_OK(gaspi_segment_use(0, bound.data(), bound.size(), GASPI_GROUP_ALL, GASPI_BLOCK, 0));
  const pid_t stopped = stop_rank_one();
  for (gaspi_queue_id_t queue = 0; queue < 2; ++queue)
    EXPECT_OK(gaspi_write(0, 0, 1, 0, 0, bound.size(), queue, GASPI_BLOCK));
  EXPECT_OK(gaspi_queue_purge(1, GASPI_BLOCK));
  EXPECT_EQ(gaspi_wait(0, GASPI_TEST), GASPI_TIMEOUT);
  kill(stopped, SIGKILL);
  EXPECT_EQ(gaspi_wait(0, GASPI_BLOCK), GASPI_ERROR);
  EXPECT_OK(gaspi_segment_delete(0));
}

TEST_P(Gaspi, NoNotificationFollowsAWriteThatWasDropped) {
  if (!on_ranks_that_copy(2)) return;
  make_segment(1);
  std::vector<std::byte> bound(32 * mebibyte);
  EXPECT_OK(gaspi_segment_use(1, bound.data(), bound.size(), GASPI_GROUP_ALL, GASPI_BLOCK, 0));
  const pid_t stopped = stop_rank_one();
  if (rank == 0) {
    EXPECT_OK(gaspi_write(1, 0, 1, 1, 0, bound.size(), 0, GASPI_TEST));
    EXPECT_OK(gaspi_notify(0, 1, 7, 1, 1, GASPI_BLOCK));
    EXPECT_NE(gaspi_queue_purge(0, GASPI_TEST), GASPI_ERROR);
    kill(stopped, SIGCONT);
    EXPECT_OK(gaspi_queue_purge(0, GASPI_BLOCK));
    EXPECT_EQ(gaspi_wait(1, GASPI_BLOCK), GASPI_ERROR);
  }
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  gaspi_notification_id_t id = 0;
  EXPECT_EQ(gaspi_notify_waitsome(0, 7, 1, &id, GASPI_TEST), GASPI_TIMEOUT);
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  EXPECT_OK(gaspi_segment_delete(1));
}

// A thread's page faults tell how much of fresh memory it has copied.
TEST_P(GaspiHeavy, ACopyOutlastsItsCallAndNeedsNoOther) {
  if (!on_ranks(2)) return;
  constexpr std::size_t bytes = 48 * mebibyte;
  make_segment(bytes / 8);
  std::atomic_ref last_word(words[bytes / 8 - 1]);
  if (rank == 1) {
    while (last_word == 0) usleep(1000);
    EXPECT_OK(gaspi_write(0, bytes - 8, 0, 0, 0, 8, 0, GASPI_BLOCK));
    return;
  }
  const auto count_faults = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return static_cast<std::size_t>(usage.ru_minflt);
  };
  last_word = 1;
  const std::size_t faults_before = count_faults();
  EXPECT_OK(gaspi_write(0, 0, 1, 0, 0, bytes, 0, GASPI_TEST));
  EXPECT_LT(count_faults() - faults_before, bytes / getpagesize() / 2);
  while (std::atomic_ref(words[0]) == 0) usleep(1000);
}

// A busy machine may keep the other thread from running in time, but not in every round.
TEST_P(GaspiHeavy, OtherThreadsGetInWhileMemoryIsCopiedAndFreed) {
  if (std::ifstream("/proc/sys/vm/nr_hugepages").peek() > '0')
    GTEST_SKIP() << "pages from the pool of huge ones come and go all at once";
  if (!on_ranks(2)) return;
  constexpr std::size_t bytes = 64 * mebibyte;
  if (rank == 1) {
    EXPECT_OK(gaspi_segment_alloc(1, bytes, GASPI_ALLOC_DEFAULT));
    EXPECT_OK(gaspi_segment_register(1, 0, GASPI_BLOCK));
  }
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  if (rank == 1) return;
  bool during_copy = false;
  bool during_delete = false;
  for (int round = 0; round < 100 && !(during_copy && during_delete); ++round) {
    gaspi_pointer_t start = nullptr;
    EXPECT_OK(gaspi_segment_alloc(0, bytes, GASPI_ALLOC_DEFAULT));
    EXPECT_OK(gaspi_segment_ptr(0, &start));
    void* last_page = static_cast<std::byte*>(start) + bytes - getpagesize();
    during_copy |= gets_in_during(
        [] {
          EXPECT_OK(gaspi_read(0, 0, 1, 1, 0, bytes, 0, GASPI_BLOCK));
          EXPECT_OK(gaspi_wait(0, GASPI_BLOCK));
        },
        [&] { return is_resident(start); }, [&] { return is_resident(last_page); });
    during_delete |= gets_in_during([] { EXPECT_OK(gaspi_segment_delete(0)); },
                                    [&] { return !is_resident(start); },
                                    [&] { return !is_resident(last_page); });
  }
  EXPECT_TRUE(during_copy);
  EXPECT_TRUE(during_delete);
}

}  // namespace
}  // namespace keel::test
