// What ends with a rank or a team of threads, and what the call that ends it reports.
#include <GASPI_Threads.h>

#include <csignal>
#include <future>

#include "gaspi/ranks.hpp"

namespace keel::test {
namespace {

class GaspiTermHeavy : public Gaspi {
 protected:
  /// Rank 0 writes to a stopped rank 1, and then expects `expected` of `gaspi_proc_term`.
  void write_and_leave(gaspi_segment_id_t segment, gaspi_size_t bytes, gaspi_return_t expected) {
    make_segment(1);
    static std::vector<std::byte> bound(bytes);
    EXPECT_OK(gaspi_segment_use(1, bound.data(), bytes, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
    const pid_t stopped = stop_rank_one();
    if (rank != 0) return;
    EXPECT_OK(gaspi_write(segment, 0, 1, segment, 0, bytes, 0, GASPI_BLOCK));
    EXPECT_EQ(gaspi_proc_term(GASPI_TEST), GASPI_TIMEOUT);
    EXPECT_EQ(gaspi_proc_term(GASPI_BLOCK), expected);
    EXPECT_EQ(gaspi_proc_term(GASPI_BLOCK), GASPI_ERR_NOINIT);
    kill(stopped, SIGCONT);
  }
};

INSTANTIATE_TEST_SUITE_P(, GaspiTermHeavy, testing::Values("shm", "tcp"),
                         [](const auto& test) { return test.param; });

TEST_P(GaspiTermHeavy, TermFailsIfItCutsALargeWriteOff) {
  if (on_ranks(2)) write_and_leave(1, 32 << 20, GASPI_ERROR);
}

// Only a store to a mapped segment lands while its target is stopped.
TEST_P(GaspiTermHeavy, TermSucceedsOnlyIfASmallWriteIsKnownToHaveLanded) {
  if (on_ranks(2)) write_and_leave(0, 8, GetParam() == "shm" ? GASPI_SUCCESS : GASPI_ERROR);
}

TEST_P(Gaspi, TermSucceedsAfterWritesToARankThatHasDied) {
  if (!on_ranks_that_copy(2, 1, killed_status)) return;
  static std::uint64_t word = 0;
  EXPECT_OK(gaspi_segment_use(0, &word, 8, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
  const pid_t stopped = stop_rank_one();
  EXPECT_OK(gaspi_write(0, 0, 1, 0, 0, 8, 0, GASPI_BLOCK));
  kill(stopped, SIGKILL);
  EXPECT_OK(gaspi_proc_term(GASPI_BLOCK));
}

TEST_P(Gaspi, ATeamEndsWhileItsThreadsGoOn) {
  if (!on_ranks(1)) return;
  make_segment(2);
  static std::promise<gaspi_return_t> received;
  const auto serve = [](void*) -> void* {
    gaspi_rank_t sender = 0;
    received.set_value(gaspi_passive_receive(0, 8, &sender, 8, GASPI_BLOCK));
    return nullptr;
  };
  std::future<gaspi_return_t> result = received.get_future();
  EXPECT_OK(gaspi_threads_init_user(2));
  EXPECT_OK(gaspi_threads_run(serve, nullptr));
  EXPECT_OK(gaspi_threads_term());
  EXPECT_OK(gaspi_passive_send(0, 0, 0, 8, GASPI_BLOCK));
  EXPECT_OK(result.get());
}

// The other thread may wake from the barrier only after the team has ended and the next has begun.
TEST_P(Gaspi, ABarrierThatHasEndedSucceedsOnEveryThreadThoughItsTeamEnds) {
  if (!on_ranks(1)) return;
  const auto sync = [] { return gaspi_threads_sync_all(GASPI_GROUP_ALL, GASPI_BLOCK); };
  for (int round = 0; round < 100; ++round) {
    EXPECT_OK(gaspi_threads_init_user(2));
    auto other = std::async(std::launch::async, sync);
    if (round % 2 == 0) gaspi_delay();
    EXPECT_OK(sync());
    EXPECT_OK(gaspi_threads_term());
    EXPECT_OK(gaspi_threads_init_user(1));
    EXPECT_OK(sync());
    EXPECT_OK(other.get());
  }
}

}  // namespace
}  // namespace keel::test
