// Reads, writes, notifications and atomics, and the errors that bad arguments get.
#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <numeric>

#include "gaspi/ranks.hpp"

namespace keel::test {
namespace {

// On one host, the data goes by packets and the notification by a store, which could overtake it.
TEST_P(Gaspi, ANotificationNeverOvertakesEarlierWrites) {
  if (!on_ranks(2)) return;
  make_segment(1);
  static std::array<std::uint64_t, 1 << 16> bound;
  EXPECT_OK(gaspi_segment_use(1, bound.data(), sizeof bound, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
  for (std::uint64_t round = 1; round <= 64; ++round) {
    const std::size_t count = bound.size() >> (round % 4 * 5);
    if (rank == 1) {
      await_signal();
      EXPECT_EQ(std::count(bound.begin(), bound.begin() + count, round), count);
      signal(0);
      continue;
    }
    std::fill_n(bound.begin(), count, round);
    EXPECT_OK(gaspi_write(1, 0, 1, 1, 0, count * 8, 1, GASPI_BLOCK));
    if (round / 4 % 2 == 0) {
      EXPECT_OK(gaspi_wait(1, GASPI_BLOCK));
    }
    EXPECT_OK(round / 8 % 2 == 0 ? gaspi_notify(0, 1, 0, 1, 1, GASPI_BLOCK)
                                 : gaspi_write_notify(0, 0, 1, 0, 0, 8, 0, 1, 1, GASPI_BLOCK));
    await_signal();
    EXPECT_OK(gaspi_wait(1, GASPI_BLOCK));
  }
}

TEST_P(Gaspi, OnlyARemoteWaitWaitsForTheTarget) {
  if (!on_ranks_that_copy(2)) return;
  static std::uint64_t word = 0;
  EXPECT_OK(gaspi_segment_use(0, &word, 8, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
  const pid_t stopped = stop_rank_one();
  if (rank != 0) return;
  EXPECT_OK(gaspi_write(0, 0, 1, 0, 0, 8, 0, GASPI_BLOCK));
  EXPECT_OK(gaspi_wait(0, GASPI_BLOCK));
  EXPECT_EQ(gaspi_wait_remote(0, 20), GASPI_TIMEOUT);
  EXPECT_OK(gaspi_wait_remote(1, GASPI_TEST));
  kill(stopped, SIGCONT);
  EXPECT_OK(gaspi_wait_remote(0, GASPI_BLOCK));
}

TEST_P(Gaspi, OperationsCompleteWhileTheTargetMakesNoCall) {
  if (!on_ranks(2)) return;
  static std::array<std::uint64_t, 3> bound{};
  EXPECT_OK(gaspi_segment_use(0, bound.data(), sizeof bound, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
  if (rank == 1) {
    while (std::atomic_ref(bound[0]) == 0) usleep(1000);
    EXPECT_EQ(bound[1], 42);
    return;
  }
  bound[1] = 42;
  EXPECT_OK(gaspi_write(0, 8, 1, 0, 8, 8, 0, GASPI_BLOCK));
  EXPECT_OK(gaspi_wait_remote(0, GASPI_BLOCK));
  EXPECT_OK(gaspi_read_notify(0, 16, 1, 0, 8, 8, 0, 0, GASPI_BLOCK));
  await_signal();
  EXPECT_EQ(bound[2], 42);
  gaspi_atomic_value_t old_value = 0;
  EXPECT_OK(gaspi_atomic_fetch_add(0, 0, 1, 1, &old_value, GASPI_BLOCK));
}

TEST_P(Gaspi, LongListsWork) {
  if (!on_ranks(2)) return;
  constexpr gaspi_number_t count = 3000;
  make_segment(3 * count);
  std::iota(words, words + count, rank * count);
  std::vector<gaspi_segment_id_t> ids(count);
  std::vector<gaspi_size_t> sizes(count, 8);
  std::array<std::vector<gaspi_offset_t>, 3> parts;
  for (gaspi_offset_t index = 0; index < count; ++index) {
    parts[0].push_back(8 * index);
    parts[1].push_back(8 * (2 * count - 1 - index));
    parts[2].push_back(8 * (2 * count + index));
  }
  EXPECT_OK(gaspi_write_list_notify(count, ids.data(), parts[0].data(), next(), ids.data(),
                                    parts[1].data(), sizes.data(), 0, 7, 99, 0, GASPI_BLOCK));
  gaspi_notification_id_t id = 0;
  gaspi_notification_t value = 0;
  EXPECT_OK(gaspi_notify_waitsome(0, 0, 100, &id, GASPI_BLOCK));
  EXPECT_OK(gaspi_notify_reset(0, id, &value));
  EXPECT_EQ(id, 7);
  EXPECT_EQ(value, 99);
  for (unsigned index = 0; index < count; ++index)
    ASSERT_EQ(words[2 * count - 1 - index], next() * count + index);

  gaspi_number_t queued = 0;
  EXPECT_OK(gaspi_queue_size(0, &queued));
  EXPECT_EQ(queued, count);
  EXPECT_OK(gaspi_wait(0, GASPI_BLOCK));
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  EXPECT_OK(gaspi_read_list_notify(count, ids.data(), parts[2].data(), next(), ids.data(),
                                   parts[1].data(), sizes.data(), 0, 1, 0, GASPI_BLOCK));
  await_signal(1);  // It resets with a null pointer.
  EXPECT_EQ(gaspi_notify_waitsome(0, 0, 100, &id, GASPI_TEST), GASPI_TIMEOUT);
  EXPECT_TRUE(std::equal(words, words + count, words + 2 * count));
}

TEST_P(Gaspi, AtomicsOfAllRanksAddUp) {
  if (!on_ranks(3)) return;
  make_segment(2);
  static std::array<std::uint64_t, 2> bound{};
  EXPECT_OK(gaspi_segment_use(1, bound.data(), sizeof bound, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
  for (gaspi_segment_id_t segment = 0; segment < 2; ++segment) {
    gaspi_atomic_value_t seen = 0;
    for (int turn = 0; turn < 50; ++turn)
      EXPECT_OK(gaspi_atomic_fetch_add(segment, 0, 0, 2, &seen, GASPI_BLOCK));
    EXPECT_OK(gaspi_atomic_compare_swap(segment, 8, 0, 0, rank + 1, &seen, GASPI_BLOCK));
    int winners = seen == 0 ? 1 : 0;
    EXPECT_OK(gaspi_allreduce(&winners, &winners, 1, GASPI_OP_SUM, GASPI_TYPE_INT, GASPI_GROUP_ALL,
                              GASPI_BLOCK));
    EXPECT_EQ(winners, 1);
    EXPECT_OK(gaspi_atomic_fetch_add(segment, 0, 0, 0, &seen, GASPI_BLOCK));
    EXPECT_EQ(seen, 300);
  }
}

TEST_P(Gaspi, BadArgumentsGetErrors) {
  if (!on_ranks(2)) return;
  make_segment(2);
  constexpr gaspi_size_t huge = ~gaspi_size_t{0} - 7;
  for (const auto move : {gaspi_write, gaspi_read}) {
    EXPECT_EQ(move(0, 0, 2, 0, 0, 8, 0, 0), GASPI_ERR_INV_RANK);
    EXPECT_EQ(move(1, 0, 1, 0, 0, 8, 0, 0), GASPI_ERR_INV_SEG);
    EXPECT_EQ(move(0, 0, 1, 255, 0, 8, 0, 0), GASPI_ERR_INV_SEG);
    EXPECT_EQ(move(0, huge, 1, 0, 0, 8, 0, 0), GASPI_ERR_INV_LOC_OFF);
    EXPECT_EQ(move(0, 0, 1, 0, huge, 8, 0, 0), GASPI_ERR_INV_REM_OFF);
    EXPECT_EQ(move(0, 0, 1, 0, 9, 8, 0, 0), GASPI_ERR_INV_COMMSIZE);
    EXPECT_EQ(move(0, 8, 1, 0, 8, huge, 0, 0), GASPI_ERR_INV_COMMSIZE);
    EXPECT_EQ(move(0, 0, 1, 0, 0, 8, 255, 0), GASPI_ERR_INV_QUEUE);
  }
  EXPECT_EQ(gaspi_write_list(1, nullptr, nullptr, 1, nullptr, nullptr, nullptr, 0, 0),
            GASPI_ERR_NULLPTR);
  EXPECT_EQ(gaspi_notify(0, 1, 65'536, 1, 0, 0), GASPI_ERR_INV_NOTIF_ID);
  EXPECT_EQ(gaspi_notify(0, 1, 0, 0, 0, 0), GASPI_ERR_INV_NOTIF_VAL);
  gaspi_number_t number = 0;
  EXPECT_EQ(gaspi_notify_waitsome(0, ~0U, 2, &number, 0), GASPI_ERR_INV_NOTIF_ID);
  EXPECT_EQ(gaspi_notify_waitsome(0, 0, 1, nullptr, 0), GASPI_ERR_NULLPTR);
  EXPECT_EQ(gaspi_notify_reset(1, 0, nullptr), GASPI_ERR_INV_SEG);
  gaspi_atomic_value_t old_value = 0;
  EXPECT_EQ(gaspi_atomic_fetch_add(0, 0, 2, 1, &old_value, 0), GASPI_ERR_INV_RANK);
  EXPECT_EQ(gaspi_atomic_fetch_add(1, 0, 1, 1, &old_value, 0), GASPI_ERR_INV_SEG);
  EXPECT_EQ(gaspi_atomic_fetch_add(0, 4, 1, 1, &old_value, 0), GASPI_ERR_UNALIGN_OFF);
  EXPECT_EQ(gaspi_atomic_fetch_add(0, 16, 1, 1, &old_value, 0), GASPI_ERR_INV_REM_OFF);
  EXPECT_EQ(gaspi_atomic_compare_swap(0, 0, 1, 0, 1, nullptr, 0), GASPI_ERR_NULLPTR);
  EXPECT_EQ(gaspi_passive_send(0, 0, 2, 8, 0), GASPI_ERR_INV_RANK);
  EXPECT_EQ(gaspi_passive_receive(0, 0, nullptr, 8, 0), GASPI_ERR_NULLPTR);
  EXPECT_EQ(gaspi_segment_bind(1, nullptr, 8, 0), GASPI_ERR_NULLPTR);
  EXPECT_EQ(gaspi_segment_alloc(255, 8, GASPI_ALLOC_DEFAULT), GASPI_ERR_INV_SEG);
  EXPECT_EQ(gaspi_barrier(200, 0), GASPI_ERR_INV_GROUP);
  EXPECT_EQ(gaspi_wait(8, 0), GASPI_ERR_INV_QUEUE);
  EXPECT_EQ(gaspi_proc_ping(2, 0), GASPI_ERR_INV_RANK);
  EXPECT_EQ(gaspi_state_vec_get(nullptr), GASPI_ERR_NULLPTR);

  // None of that has taken a place in the queue.
  for (int turn = 0; turn < 1024; ++turn) EXPECT_OK(gaspi_write(0, 0, rank, 0, 8, 8, 0, 0));
  EXPECT_EQ(gaspi_write(0, 0, rank, 0, 8, 8, 0, 0), GASPI_QUEUE_FULL);
  EXPECT_OK(gaspi_queue_purge(0, GASPI_BLOCK));
  EXPECT_OK(gaspi_queue_size(0, &number));
  EXPECT_EQ(number, 0);
}

TEST_P(Gaspi, QueuesComeAndGo) {
  if (!on_ranks(2)) return;
  make_segment(2);
  gaspi_number_t most = 0;
  gaspi_number_t count = 0;
  gaspi_queue_id_t queue = 0;
  EXPECT_OK(gaspi_queue_max(&most));
  EXPECT_OK(gaspi_queue_num(&count));
  for (; count < most; ++count) {
    EXPECT_OK(gaspi_queue_create(&queue, GASPI_BLOCK));
    EXPECT_EQ(queue, count);
  }
  EXPECT_EQ(gaspi_queue_create(&queue, GASPI_BLOCK), GASPI_ERR_INV_QUEUE);
  EXPECT_EQ(gaspi_queue_create(nullptr, GASPI_BLOCK), GASPI_ERR_NULLPTR);
  words[0] = rank + 1;
  EXPECT_OK(gaspi_write_notify(0, 0, next(), 0, 8, 8, 0, 1, 20, GASPI_BLOCK));
  EXPECT_OK(gaspi_queue_delete(20));
  await_signal();
  EXPECT_EQ(words[1], previous() + 1);
  EXPECT_EQ(gaspi_queue_delete(20), GASPI_ERR_INV_QUEUE);
  EXPECT_EQ(gaspi_notify(0, next(), 0, 1, 20, GASPI_BLOCK), GASPI_ERR_INV_QUEUE);
  EXPECT_OK(gaspi_queue_num(&count));
  EXPECT_EQ(count, most - 1);
  EXPECT_OK(gaspi_queue_create(&queue, GASPI_BLOCK));
  EXPECT_EQ(queue, 20);
  EXPECT_OK(gaspi_queue_size(queue, &count));
  EXPECT_EQ(count, 0);
}

TEST_P(Gaspi, RanksTalkAfterADisconnectAndAConnect) {
  if (!on_ranks(2)) return;
  make_segment(1);
  for (const auto change : {gaspi_disconnect, gaspi_connect}) {
    EXPECT_EQ(change(size, GASPI_BLOCK), GASPI_ERR_INV_RANK);
    EXPECT_OK(change(next(), GASPI_TEST));
    EXPECT_OK(change(next(), GASPI_BLOCK));
    EXPECT_EQ(corrupt_ranks(), RankList{});
  }
  signal(next());
  await_signal();
}

TEST_P(Gaspi, APurgeDropsThePassiveMessagesThatHaveArrived) {
  if (!on_ranks(2)) return;
  make_segment(1);
  if (rank == 0) {
    for (words[0] = 1; words[0] <= 2; ++words[0])
      EXPECT_OK(gaspi_passive_send(0, 0, 1, 8, GASPI_BLOCK));
    return;
  }
  gaspi_rank_t sender = 9;
  EXPECT_EQ(gaspi_passive_receive(0, 0, &sender, 4, GASPI_BLOCK), GASPI_ERR_INV_COMMSIZE);
  EXPECT_OK(gaspi_passive_queue_purge(GASPI_BLOCK));
  EXPECT_OK(gaspi_passive_receive(0, 0, &sender, 8, GASPI_BLOCK));
  EXPECT_EQ(sender, 0);
  EXPECT_EQ(words[0], 2);
}

}  // namespace
}  // namespace keel::test
