// Reads and writes on one queue to one rank take effect in the order of their calls.
#include <algorithm>
#include <atomic>
#include <csignal>
#include <numeric>
#include <random>
#include <span>

#include "gaspi/ranks.hpp"

namespace keel::test {
namespace {

constexpr gaspi_segment_id_t allocated_id = 0;
constexpr gaspi_segment_id_t bound_id = 1;

// Makes the bound segment on every rank. Its memory outlives the job.
std::span<std::uint64_t> bind_words(std::size_t count) {
  static std::vector<std::uint64_t> bound;
  bound.resize(count);
  EXPECT_OK(gaspi_segment_use(bound_id, bound.data(), 8 * count, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
  return bound;
}

/// Pieces between the allocated segment here and any segment of rank 1, counted in words.
struct PieceList {
  void add(std::size_t local, gaspi_segment_id_t segment, std::size_t remote, std::size_t count) {
    local_ids.push_back(allocated_id);
    remote_ids.push_back(segment);
    local_offsets.push_back(8 * local);
    remote_offsets.push_back(8 * remote);
    sizes.push_back(8 * count);
  }
  void post(decltype(gaspi_write_list) call) {
    EXPECT_OK(call(static_cast<gaspi_number_t>(sizes.size()), local_ids.data(),
                   local_offsets.data(), 1, remote_ids.data(), remote_offsets.data(), sizes.data(),
                   0, GASPI_BLOCK));
  }
  void write_and_notify() {
    EXPECT_OK(gaspi_write_list_notify(static_cast<gaspi_number_t>(sizes.size()), local_ids.data(),
                                      local_offsets.data(), 1, remote_ids.data(),
                                      remote_offsets.data(), sizes.data(), allocated_id, 9, 1, 0,
                                      GASPI_BLOCK));
  }

  std::vector<gaspi_segment_id_t> local_ids, remote_ids;
  std::vector<gaspi_offset_t> local_offsets, remote_offsets;
  std::vector<gaspi_size_t> sizes;
};

TEST_P(Gaspi, AReadAfterAWriteAndAWaitGetsWhatWasWritten) {
  if (!on_ranks(2)) return;
  make_segment(2);
  bind_words(2);
  for (std::uint64_t value = 1; rank == 0 && value <= 400; ++value) {
    const gaspi_rank_t target = value % 2;
    const gaspi_segment_id_t segment = value / 2 % 2;
    words[0] = value;
    EXPECT_OK(value / 4 % 2 == 0
                  ? gaspi_write(0, 0, target, segment, 8, 8, 0, GASPI_BLOCK)
                  : gaspi_write_notify(0, 0, target, segment, 8, 8, 9, 1, 0, GASPI_BLOCK));
    EXPECT_OK(gaspi_wait(0, GASPI_BLOCK));
    words[0] = 0;
    EXPECT_OK(gaspi_read(0, 0, target, segment, 8, 8, 0, GASPI_BLOCK));
    EXPECT_OK(gaspi_wait(0, GASPI_BLOCK));
    ASSERT_EQ(words[0], value);
  }
}

// Small and large pieces take different paths, and so do the two kinds of segment. Each piece has
// local memory of its own, and all overlap at the target.
TEST_P(Gaspi, AnyMixOfReadsAndWritesActsAsIfEachWaitedForTheLast) {
  if (!on_ranks(2)) return;
  constexpr std::size_t most_words = 20'000;
  constexpr std::size_t calls = 12;
  constexpr std::size_t most_pieces = 3;
  make_segment(calls * most_pieces * most_words);
  bind_words(most_words);
  std::vector<std::vector<std::uint64_t>> remote(2, std::vector<std::uint64_t>(most_words));
  std::mt19937 random(1);
  std::uint64_t value = 0;
  for (int round = 0; rank == 0 && round < 40; ++round) {
    std::vector<std::uint64_t> expected;
    for (std::size_t call = 0; call < calls; ++call) {
      const bool is_read = random() % 2 == 0;
      PieceList list;
      for (std::size_t left = 1 + random() % most_pieces; left > 0; --left) {
        const gaspi_segment_id_t segment = random() % 2;
        const std::size_t count = random() % 4 == 0 ? most_words : 1 + random() % 8;
        std::fill_n(words + expected.size(), count, ++value);
        if (!is_read) std::fill_n(remote[segment].data(), count, value);
        list.add(expected.size(), segment, 0, count);
        expected.insert(expected.end(), remote[segment].data(), remote[segment].data() + count);
      }
      if (!is_read && random() % 2 == 0) {
        list.write_and_notify();
      } else {
        list.post(is_read ? gaspi_read_list : gaspi_write_list);
      }
    }
    EXPECT_OK(gaspi_wait(0, GASPI_BLOCK));
    ASSERT_TRUE(std::equal(expected.begin(), expected.end(), words)) << "in round " << round;
  }
}

// A stopped rank takes no packet, so on one host only a direct access could reach it.
TEST_P(Gaspi, NothingPassesAWriteThatItsTargetHasNotTaken) {
  if (!on_ranks_that_copy(2)) return;
  make_segment(4);
  bind_words(1);
  const pid_t stopped = stop_rank_one();
  if (rank != 0) return;
  words[0] = 7;
  EXPECT_OK(gaspi_write(0, 0, 1, bound_id, 0, 8, 0, GASPI_BLOCK));
  EXPECT_OK(gaspi_write(0, 0, 1, allocated_id, 0, 8, 0, GASPI_BLOCK));
  EXPECT_OK(gaspi_read(0, 8, 1, allocated_id, 0, 8, 0, GASPI_BLOCK));
  EXPECT_OK(gaspi_read(0, 16, 1, bound_id, 0, 8, 0, GASPI_BLOCK));
  EXPECT_EQ(gaspi_wait(0, GASPI_TEST), GASPI_TIMEOUT);
  kill(stopped, SIGCONT);
  EXPECT_OK(gaspi_wait(0, GASPI_BLOCK));
  EXPECT_EQ(words[1], 7);
  EXPECT_EQ(words[2], 7);
}

// What orders this read runs through the other process, where ThreadSanitizer cannot see it.
__attribute__((no_sanitize("thread"))) std::uint64_t read_landed(
    const volatile std::uint64_t& word) {
  return word;
}

TEST_P(Gaspi, AFlagInOneSegmentFollowsTheDataInAnother) {
  if (!on_ranks(2)) return;
  make_segment(2);
  const std::span<std::uint64_t> bound = bind_words(1);
  for (std::uint64_t value = 1; value <= 100; ++value) {
    if (rank == 0) {
      words[0] = value;
      EXPECT_OK(gaspi_write(0, 0, 1, bound_id, 0, 8, 0, GASPI_BLOCK));
      EXPECT_OK(gaspi_write(0, 0, 1, allocated_id, 0, 8, 0, GASPI_BLOCK));
      EXPECT_OK(gaspi_wait(0, GASPI_BLOCK));
      await_signal();
    } else {
      while (read_landed(words[0]) != value) gaspi_delay();
      EXPECT_EQ(read_landed(bound[0]), value);
      signal(0);
    }
  }
}

// The list waits behind a write, and is longer than what the worker issues in one turn.
TEST_P(Gaspi, ALaterAccessStaysBehindALongListThatHadToWait) {
  if (!on_ranks(2)) return;
  constexpr std::size_t count = 3000;
  make_segment(count + 1);
  bind_words(1);
  std::iota(words, words + count + 1, 0);
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  if (rank != 0) return;
  for (const bool is_read : {true, false}) {
    EXPECT_OK(gaspi_write(0, 8, 1, bound_id, 0, 8, 0, GASPI_BLOCK));
    PieceList list;
    for (std::size_t index = 1; index < count; ++index)
      list.add(is_read ? 0 : index, allocated_id, is_read ? index : 0, 1);
    list.post(is_read ? gaspi_read_list : gaspi_write_list);
    // The queue is full, and the order holds across queues too.
    EXPECT_OK(is_read ? gaspi_read(0, 0, 1, allocated_id, 8 * count, 8, 1, GASPI_BLOCK)
                      : gaspi_write(0, 8 * count, 1, allocated_id, 0, 8, 1, GASPI_BLOCK));
    if (!is_read) {
      words[0] = 0;
      EXPECT_OK(gaspi_read(0, 0, 1, allocated_id, 0, 8, 1, GASPI_BLOCK));
    }
    EXPECT_OK(gaspi_wait(0, GASPI_BLOCK));
    EXPECT_OK(gaspi_wait(1, GASPI_BLOCK));
    EXPECT_EQ(words[0], count);
  }
}

}  // namespace
}  // namespace keel::test
