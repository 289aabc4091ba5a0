// What survivors see when a rank dies, leaves or is killed.
#include <csignal>

#include "gaspi/ranks.hpp"

namespace keel::test {
namespace {

RankList all_but(gaspi_rank_t size, gaspi_rank_t missing) {
  RankList ranks;
  for (gaspi_rank_t rank = 0; rank < size; ++rank) {
    if (rank != missing) ranks.push_back(rank);
  }
  return ranks;
}

gaspi_return_t count_members(gaspi_group_t group, int& count) {
  count = 1;
  return gaspi_allreduce(&count, &count, 1, GASPI_OP_SUM, GASPI_TYPE_INT, group, GASPI_BLOCK);
}

TEST_P(Gaspi, SurvivorsOfRankZeroGetErrorsAndGoOn) {
  if (!on_ranks(5, 1, killed_status)) return;
  const gaspi_group_t second = commit_group({0, 1, 2, 3, 4});
  make_segment(2);
  if (rank == 0) {
    for (gaspi_rank_t other = 1; other < size; ++other) await_signal(other);
    std::raise(SIGKILL);
  }
  EXPECT_OK(gaspi_notify(0, 0, rank, 1, 1, GASPI_BLOCK));
  int count = 0;
  EXPECT_EQ(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK), GASPI_ERROR);
  EXPECT_EQ(corrupt_ranks(), RankList{0});
  EXPECT_EQ(count_members(second, count), GASPI_ERROR);
  EXPECT_EQ(gaspi_proc_ping(0, GASPI_BLOCK), GASPI_ERROR);
  EXPECT_EQ(gaspi_wait(1, GASPI_BLOCK), GASPI_ERROR);
  EXPECT_OK(gaspi_write(0, 0, 0, 0, 0, 8, 0, GASPI_BLOCK));
  EXPECT_EQ(gaspi_wait(0, GASPI_BLOCK), GASPI_ERROR);
  EXPECT_OK(gaspi_wait(0, GASPI_BLOCK));
  gaspi_atomic_value_t old_value = 0;
  EXPECT_EQ(gaspi_atomic_fetch_add(0, 0, 0, 1, &old_value, GASPI_BLOCK), GASPI_ERROR);
  EXPECT_EQ(gaspi_passive_send(0, 0, 0, 8, GASPI_BLOCK), GASPI_ERROR);
  EXPECT_EQ(gaspi_segment_create(1, 8, second, GASPI_BLOCK, GASPI_ALLOC_DEFAULT), GASPI_ERROR);

  const gaspi_group_t survivors = commit_group(all_but(size, 0));
  EXPECT_OK(gaspi_segment_create(1, 8, survivors, GASPI_BLOCK, GASPI_ALLOC_DEFAULT));
  EXPECT_OK(count_members(survivors, count));
  EXPECT_EQ(count, 4);
  EXPECT_EQ(corrupt_ranks(), RankList{0});
}

// Rank 0 exchanges nothing with rank 3, and those that do never look at the barrier again.
TEST_P(Gaspi, ABarrierFailsFarFromTheDeadRankWhileOthersRecover) {
  if (!on_ranks(4, 1, killed_status)) return;
  make_segment(1);
  if (rank == 3) {
    for (gaspi_rank_t other = 0; other < 3; ++other) await_signal(other);
    std::raise(SIGKILL);
  }
  EXPECT_EQ(gaspi_barrier(GASPI_GROUP_ALL, GASPI_TEST), GASPI_TIMEOUT);
  EXPECT_OK(gaspi_notify(0, 3, rank, 1, 0, GASPI_BLOCK));
  if (rank == 0) {
    EXPECT_EQ(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK), GASPI_ERROR);
  }
  EXPECT_OK(gaspi_barrier(commit_group({0, 1, 2}), GASPI_BLOCK));
}

TEST_P(Gaspi, ARankThatDiesAfterItsPartFailsNothingBefore) {
  if (!on_ranks(4, 1, killed_status)) return;
  int count = 0;
  EXPECT_OK(count_members(GASPI_GROUP_ALL, count));
  if (rank == 2) std::raise(SIGKILL);
  EXPECT_EQ(count, 4);
  EXPECT_EQ(count_members(GASPI_GROUP_ALL, count), GASPI_ERROR);
}

TEST_P(Gaspi, APartThatEndsABurstHasLeftWhenItsCollectiveReturns) {
  if (!on_ranks(2, 1, killed_status)) return;
  std::array<gaspi_group_t, 6> groups{};
  for (gaspi_group_t& group : groups) group = commit_group({0, 1});
  if (rank == 0) {
    usleep(20'000);  // It computes, so that its progress thread takes over and falls asleep.
    for (const gaspi_group_t group : groups) EXPECT_OK(gaspi_group_delete(group));
  }
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  if (rank == 0) std::raise(SIGKILL);
}

TEST_P(Gaspi, ARankThatDiesBeforeJoiningIsCorruptFromTheStart) {
  if (!is_launched(3, 1, killed_status)) return;
  if (std::getenv("GASPI_RANK") == std::string("0")) std::raise(SIGKILL);
  join();
  EXPECT_EQ(corrupt_ranks(), RankList{0});
  EXPECT_EQ(gaspi_group_commit(build_group({0, 1, 2}), GASPI_BLOCK), GASPI_ERROR);
  EXPECT_EQ(gaspi_connect(0, GASPI_BLOCK), GASPI_ERROR);
  EXPECT_OK(gaspi_barrier(commit_group({1, 2}), GASPI_BLOCK));
}

TEST_P(Gaspi, ARankThatHasLeftIsNotDead) {
  if (!on_ranks(3)) return;
  if (rank == 0) {
    EXPECT_OK(gaspi_proc_term(GASPI_BLOCK));
    EXPECT_EQ(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK), GASPI_ERR_NOINIT);
    return;
  }
  EXPECT_EQ(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK), GASPI_ERROR);
  EXPECT_EQ(gaspi_proc_ping(0, GASPI_BLOCK), GASPI_ERROR);
  EXPECT_EQ(corrupt_ranks(), RankList{});
}

TEST_P(Gaspi, KilledRanksExitWithZero) {
  if (!on_ranks(3, 2)) return;
  make_segment(1);
  if (rank == 1) await_signal();
  while (rank == 2) pause();
  EXPECT_EQ(gaspi_proc_kill(0, GASPI_BLOCK), GASPI_ERR_INV_RANK);
  EXPECT_OK(gaspi_proc_kill(1, GASPI_BLOCK));
  EXPECT_EQ(corrupt_ranks(), RankList{1});
  EXPECT_OK(gaspi_proc_kill(2, GASPI_BLOCK));
}

TEST_P(GaspiHeavy, SixtyFourRanksLoseRankZero) {
  if (!on_ranks(64, 1, killed_status)) return;
  make_segment(2);
  words[0] = rank;
  EXPECT_OK(gaspi_write_notify(0, 0, next(), 0, 8, 8, 0, 1, 0, GASPI_BLOCK));
  await_signal();
  EXPECT_EQ(words[1], previous());
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  if (rank == 0) std::raise(SIGKILL);
  EXPECT_EQ(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK), GASPI_ERROR);
  EXPECT_EQ(corrupt_ranks(), RankList{0});
  int count = 0;
  EXPECT_OK(count_members(commit_group(all_but(size, 0)), count));
  EXPECT_EQ(count, 63);
}

TEST_P(Gaspi, ADeathIsLoggedUnlessItWasAskedFor) {
  if (!on_ranks(3, 2, killed_status)) return;
  make_segment(1);
  if (rank != 0) {
    await_signal();
    std::raise(SIGKILL);
  }
  testing::internal::CaptureStderr();
  EXPECT_OK(gaspi_proc_kill(1, GASPI_BLOCK));
  EXPECT_OK(gaspi_notify(0, 2, 0, 1, 0, GASPI_BLOCK));
  while (gaspi_proc_ping(2, GASPI_BLOCK) == GASPI_SUCCESS) gaspi_delay();
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_EQ(count_in(log, "has lost rank 1"), 0) << log;
  EXPECT_EQ(count_in(log, "has lost rank 2"), 1) << log;
}

}  // namespace
}  // namespace keel::test
