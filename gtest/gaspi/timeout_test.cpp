// Calls keep their timeouts and can be continued, whatever other ranks and threads do.
#include <GASPI_Threads.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <fstream>
#include <functional>
#include <thread>

#include "gaspi/ranks.hpp"

namespace keel::test {
namespace {

TEST_P(Gaspi, CallsTimeOutOnAStoppedRankAndThenContinue) {
  if (!on_ranks_that_copy(2)) return;
  constexpr std::size_t bound_bytes = 32 << 20;  // More than any buffer on the way takes.
  static std::array<std::uint64_t, bound_bytes / 8> bound;
  EXPECT_OK(gaspi_segment_use(0, bound.data(), bound_bytes, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
  EXPECT_OK(gaspi_segment_alloc(2, 8, GASPI_ALLOC_DEFAULT));
  const std::array groups{commit_group({0, 1}), commit_group({0, 1})};
  const gaspi_group_t fresh = build_group({0, 1});
  int sum = rank + 1;
  gaspi_atomic_value_t old_value = 7;
  const auto other = next();
  const std::vector<std::function<gaspi_return_t(gaspi_timeout_t)>> calls{
      [&](auto ms) { return gaspi_barrier(GASPI_GROUP_ALL, ms); },
      [&](auto ms) {
        return gaspi_allreduce(&sum, &sum, 1, GASPI_OP_SUM, GASPI_TYPE_INT, groups[0], ms);
      },
      [&](auto ms) { return gaspi_segment_create(1, 8, groups[1], ms, GASPI_ALLOC_DEFAULT); },
      [&](auto ms) { return gaspi_group_commit(fresh, ms); },
      [&](auto ms) { return gaspi_segment_register(2, other, ms); },
      [&](auto ms) { return gaspi_proc_ping(other, ms); },
      [&](auto ms) { return gaspi_atomic_fetch_add(0, 0, other, 5, &old_value, ms); },
      [&](auto ms) { return gaspi_wait(0, ms); },
      [&](auto ms) { return gaspi_wait_remote(0, ms); },
  };
  const pid_t stopped = stop_rank_one();
  if (rank == 0) {
    EXPECT_OK(gaspi_write(0, 8, 1, 0, 8, bound_bytes - 8, 0, GASPI_TEST));
    for (const auto& call : calls) expect_timeout(call);
    gaspi_notification_id_t id = 0;
    expect_timeout([&](auto ms) { return gaspi_notify_waitsome(0, 0, 9, &id, ms); });
    EXPECT_EQ(gaspi_barrier(groups[0], GASPI_TEST), GASPI_ERR_ACTIVE_COLL);
    EXPECT_EQ(corrupt_ranks(), RankList{});
    kill(stopped, SIGCONT);
  }
  for (const auto& call : calls) EXPECT_OK(call(GASPI_BLOCK));
  EXPECT_OK(gaspi_barrier(fresh, GASPI_BLOCK));
  EXPECT_EQ(sum, 3);
  EXPECT_EQ(old_value, 0);
  EXPECT_EQ(std::atomic_ref(bound[0]).load(), 5);
}

TEST_P(Gaspi, AnAtomicThatTimedOutIsNotTakenForOneOnALaterSegment) {
  if (!on_ranks_that_copy(2)) return;
  make_segment(1);
  std::array<std::uint64_t, 2> bound{};
  gaspi_atomic_value_t old_value = 0;
  EXPECT_OK(gaspi_segment_use(1, bound.data(), 8, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
  const pid_t stopped = stop_rank_one();
  if (rank == 0) {
    EXPECT_EQ(gaspi_atomic_fetch_add(1, 0, 1, 5, &old_value, GASPI_TEST), GASPI_TIMEOUT);
    kill(stopped, SIGCONT);
  }
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  EXPECT_OK(gaspi_segment_delete(1));
  EXPECT_OK(gaspi_segment_use(1, &bound[1], 8, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
  if (rank == 0) {
    EXPECT_OK(gaspi_atomic_fetch_add(1, 0, 1, 5, &old_value, GASPI_BLOCK));
  }
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  EXPECT_EQ(std::atomic_ref(bound[1]).load(), rank == 1 ? 5 : 0);
  EXPECT_OK(gaspi_segment_delete(1));
}

TEST_P(Gaspi, ThreadsThatBlockHoldUpNeitherATimeoutNorTheEnd) {
  if (!on_ranks(2)) return;
  make_segment(2);
  std::thread receiver([] {
    gaspi_rank_t sender = 0;
    EXPECT_OK(gaspi_passive_receive(0, 8, &sender, 8, GASPI_BLOCK));
    EXPECT_OK(gaspi_notify(0, sender, 0, 1, 0, GASPI_BLOCK));
    EXPECT_NE(gaspi_passive_receive(0, 8, &sender, 8, GASPI_BLOCK), GASPI_SUCCESS);
  });
  EXPECT_OK(gaspi_passive_send(0, 0, rank, 8, GASPI_BLOCK));
  await_signal();
  gaspi_rank_t sender = 0;
  expect_timeout([&](auto ms) { return gaspi_passive_receive(0, 0, &sender, 8, ms); });
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  EXPECT_OK(gaspi_proc_term(GASPI_BLOCK));
  receiver.join();
}

TEST_P(Gaspi, ATeamsBarrierTimesOutOnThreadsAndOnRanks) {
  if (!on_ranks(2)) return;
  make_segment(1);
  EXPECT_OK(gaspi_threads_init_user(2));
  const auto sync = [](gaspi_timeout_t ms) { return gaspi_threads_sync_all(GASPI_GROUP_ALL, ms); };
  if (rank == 1) await_signal();
  expect_timeout(sync);
  std::atomic<bool> has_tried = false;
  std::thread other([&] {
    if (rank == 0) expect_timeout(sync);
    has_tried = true;
    EXPECT_OK(sync(GASPI_BLOCK));
  });
  if (rank == 0) {
    while (!has_tried) gaspi_delay();
    expect_timeout(sync);
    signal(1);
  }
  other.join();
  EXPECT_OK(sync(GASPI_TEST));
  expect_timeout(sync);
}

TEST_P(Gaspi, InitTimesOutAndContinues) {
  if (!is_launched(2)) return;
  // The rank that makes the pipe goes first, and the other waits at it.
  const std::string gate = testing::TempDir() + "keel-gaspi-gate-" + std::to_string(getppid());
  if (mkfifo(gate.c_str(), S_IRUSR | S_IWUSR) == 0) {
    EXPECT_EQ(gaspi_proc_init(GASPI_TEST), GASPI_TIMEOUT);
    EXPECT_EQ(gaspi_proc_rank(&rank), GASPI_ERR_NOINIT);
    EXPECT_TRUE(std::ofstream(gate).is_open());
  } else {
    EXPECT_TRUE(std::ifstream(gate).is_open());
    unlink(gate.c_str());
  }
  gaspi_return_t result = GASPI_TIMEOUT;
  while (result == GASPI_TIMEOUT) result = gaspi_proc_init(1);
  EXPECT_OK(result);
  EXPECT_EQ(gaspi_proc_init(GASPI_BLOCK), GASPI_ERR_INITED);
}

TEST_P(Gaspi, AtomicsThatArePolledInTurnApplyOnceEach) {
  if (!on_ranks(2)) return;
  make_segment(2);
  std::array results{GASPI_TIMEOUT, GASPI_TIMEOUT};
  gaspi_atomic_value_t old_value = 0;
  while (rank == 0 && (results[0] == GASPI_TIMEOUT || results[1] == GASPI_TIMEOUT)) {
    for (std::size_t word = 0; word < results.size(); ++word) {
      if (results.at(word) != GASPI_TIMEOUT) continue;
      results.at(word) = gaspi_atomic_fetch_add(0, 8 * word, 1, 1, &old_value, GASPI_TEST);
    }
  }
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  EXPECT_EQ(words[0], rank);
  EXPECT_EQ(words[1], rank);
}

TEST_P(Gaspi, APassiveSendThatTimedOutIsNeverDelivered) {
  if (!on_ranks(2)) return;
  constexpr gaspi_size_t largest = 65'535;
  make_segment(largest / 8 + 2);
  gaspi_rank_t sender = 9;
  if (rank == 0) expect_timeout([](auto ms) { return gaspi_passive_send(0, 0, 1, 8, ms); });
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  if (rank == 1)
    expect_timeout([&](auto ms) { return gaspi_passive_receive(0, 0, &sender, 8, ms); });
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));

  // Both sides race their timeouts, and must end with the same history.
  constexpr std::uint64_t last = 1000;
  std::uint64_t history = 0;
  if (rank == 0) {
    for (std::uint64_t number = 1; number <= last; ++number) {
      words[0] = number;
      const gaspi_timeout_t timeout = number == last ? GASPI_BLOCK : number % 16 / 15;
      const gaspi_return_t result =
          gaspi_passive_send(0, 0, 1, number % 3 == 0 ? largest : 8, timeout);
      EXPECT_TRUE(result == GASPI_SUCCESS || result == GASPI_TIMEOUT);
      if (result == GASPI_SUCCESS) history = history * 1009 + number;
    }
  }
  for (unsigned turn = 0; rank == 1 && words[0] != last; ++turn) {
    if (gaspi_passive_receive(0, 0, &sender, largest, turn % 2) != GASPI_SUCCESS) continue;
    EXPECT_EQ(sender, 0);
    history = history * 1009 + words[0];
  }
  std::uint64_t most = 0;
  EXPECT_OK(gaspi_allreduce(&history, &most, 1, GASPI_OP_MAX, GASPI_TYPE_ULONG, GASPI_GROUP_ALL,
                            GASPI_BLOCK));
  EXPECT_EQ(history, most);
}

TEST_P(GaspiHeavy, TermEndsBesideAStoppedRank) {
  if (!on_ranks(2)) return;
  const pid_t stopped = stop_rank_one();
  if (rank == 0) {
    expect_timeout(gaspi_proc_term);
    EXPECT_OK(gaspi_proc_term(GASPI_BLOCK));
    kill(stopped, SIGCONT);
  } else {
    EXPECT_EQ(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK), GASPI_ERROR);
    EXPECT_EQ(corrupt_ranks(), RankList{});
  }
}

}  // namespace
}  // namespace keel::test
