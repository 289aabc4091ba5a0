// Groups and reductions.
#include <array>
#include <numeric>
#include <thread>

#include "gaspi/ranks.hpp"

namespace keel::test {
namespace {

template <class T>
void expect_reductions(gaspi_datatype_t type, gaspi_group_t group, gaspi_rank_t rank, int size) {
  std::array<T, 2> input{T(rank + 1), T(10 - rank)};
  const auto reduce = [&](gaspi_operation_t operation) {
    std::array<T, 2> output{};
    EXPECT_OK(gaspi_allreduce(input.data(), output.data(), 2, operation, type, group, GASPI_BLOCK));
    return std::array{int(output[0]), int(output[1])};
  };
  const int sum = size * (size + 1) / 2;
  EXPECT_EQ(reduce(GASPI_OP_MIN), (std::array{1, 11 - size}));
  EXPECT_EQ(reduce(GASPI_OP_MAX), (std::array{size, 10}));
  EXPECT_EQ(reduce(GASPI_OP_SUM), (std::array{sum, 11 * size - sum}));
}

// Writes one number's digits after the other's, but only on every second try.
gaspi_return_t append_digits(void* left, void* right, void* result, void* tries, gaspi_number_t,
                             gaspi_size_t, gaspi_timeout_t) {
  if (++*static_cast<int*>(tries) % 2 == 1) return GASPI_TIMEOUT;
  *static_cast<long*>(result) = std::stol(std::to_string(*static_cast<long*>(left)) +
                                          std::to_string(*static_cast<long*>(right)));
  return GASPI_SUCCESS;
}

TEST_P(Gaspi, ReductionsAreRightForGroupsOfEverySizeFromOne) {
  if (!on_ranks(6)) return;
  // Each rank makes another number of groups, so the members' IDs for one group differ.
  for (gaspi_rank_t count = rank + 1; count <= size; ++count) {
    RankList members(count);
    std::iota(members.begin(), members.end(), gaspi_rank_t{0});
    const gaspi_group_t group = commit_group({members.rbegin(), members.rend()});
    RankList listed(count);
    EXPECT_OK(gaspi_group_ranks(group, listed.data()));
    EXPECT_EQ(listed, members);
    EXPECT_OK(gaspi_barrier(group, GASPI_BLOCK));
    expect_reductions<int>(GASPI_TYPE_INT, group, rank, count);
    expect_reductions<unsigned>(GASPI_TYPE_UINT, group, rank, count);
    expect_reductions<float>(GASPI_TYPE_FLOAT, group, rank, count);
    expect_reductions<double>(GASPI_TYPE_DOUBLE, group, rank, count);
    expect_reductions<long>(GASPI_TYPE_LONG, group, rank, count);
    expect_reductions<unsigned long>(GASPI_TYPE_ULONG, group, rank, count);

    long digits = rank + 1;
    int tries = 0;
    gaspi_return_t result = GASPI_TIMEOUT;
    while (result == GASPI_TIMEOUT) {
      result = gaspi_allreduce_user(&digits, &digits, 1, sizeof digits, append_digits, &tries,
                                    group, 1000);
    }
    EXPECT_OK(result);
    EXPECT_EQ(std::to_string(digits), std::string("123456").substr(0, count));
  }
}

TEST_P(Gaspi, ALargeReductionIsRight) {
  if (!is_launched(3)) return;
  gaspi_config_t config;
  EXPECT_OK(gaspi_config_get(&config));
  config.allreduce_elem_max = 50'000;
  EXPECT_OK(gaspi_config_set(config));
  join();
  std::vector<long> values(config.allreduce_elem_max, rank + 1);
  EXPECT_OK(gaspi_allreduce(values.data(), values.data(), config.allreduce_elem_max, GASPI_OP_SUM,
                            GASPI_TYPE_LONG, GASPI_GROUP_ALL, GASPI_BLOCK));
  EXPECT_EQ(values, std::vector<long>(values.size(), 6));
}

TEST_P(Gaspi, MisusedCollectivesFailAndDoNotHang) {
  if (!on_ranks(2)) return;
  gaspi_group_t group = commit_group({0, 1});
  int value = 0;
  EXPECT_EQ(rank == 0 ? gaspi_barrier(group, GASPI_BLOCK)
                      : gaspi_allreduce(&value, &value, 1, GASPI_OP_SUM, GASPI_TYPE_INT, group,
                                        GASPI_BLOCK),
            GASPI_ERROR);
  group = commit_group({0, 1});
  EXPECT_EQ(rank == 0 ? gaspi_group_delete(group) : gaspi_barrier(group, GASPI_BLOCK),
            rank == 0 ? GASPI_SUCCESS : GASPI_ERROR);

  // A commit that one member abandons is not paired with a later one.
  if (rank == 0) {
    group = build_group({0, 1});
    EXPECT_EQ(gaspi_group_commit(group, GASPI_TEST), GASPI_TIMEOUT);
    EXPECT_OK(gaspi_group_delete(group));
  }
  EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  EXPECT_OK(gaspi_barrier(commit_group({0, 1}), GASPI_BLOCK));
  EXPECT_EQ(corrupt_ranks(), RankList{});
}

// Rank 0 abandons the commit, rank 1 has finished it by then, and rank 2 is still in it.
TEST_P(Gaspi, AGroupWhoseCommitWasAbandonedCanBeBuiltAgain) {
  if (!on_ranks(3)) return;
  const auto meet = [] { EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK)); };
  for (const bool deletes_first : {false, true}) {
    gaspi_group_t group = build_group({0, 1, 2});
    if (rank != 1) expect_timeout([&](auto ms) { return gaspi_group_commit(group, ms); });
    meet();
    if (rank == 1) {
      EXPECT_OK(gaspi_group_commit(group, GASPI_BLOCK));
      if (deletes_first) gaspi_group_delete(group);
    }
    meet();
    if (rank == 0) gaspi_group_delete(group);
    if (rank == 1 && !deletes_first) {
      EXPECT_EQ(gaspi_barrier(group, GASPI_BLOCK), GASPI_ERROR);
      EXPECT_OK(gaspi_group_delete(group));
    }
    // The reply follows all that rank 0 has sent.
    meet();
    EXPECT_OK(gaspi_proc_ping(0, GASPI_BLOCK));
    if (rank != 2) group = build_group({0, 1, 2});
    EXPECT_OK(gaspi_group_commit(group, GASPI_BLOCK));
    EXPECT_OK(gaspi_barrier(group, GASPI_BLOCK));
  }
}

TEST_P(Gaspi, RanksThatAbandonCommitsAtAnyMomentEndInOneGroup) {
  if (!on_ranks(3)) return;
  for (unsigned round = 0; round < 40; ++round) {
    gaspi_return_t result = GASPI_ERROR;
    for (unsigned wait_limit = (round + rank) % 4; result != GASPI_SUCCESS; ++wait_limit) {
      const gaspi_group_t group = build_group({0, 1, 2});
      result = gaspi_group_commit(group, wait_limit < 3 ? GASPI_TEST : GASPI_BLOCK);
      if (result == GASPI_SUCCESS) result = gaspi_barrier(group, GASPI_BLOCK);
      EXPECT_OK(gaspi_group_delete(group));
    }
  }
}

TEST_P(Gaspi, ThreadsTakeTurnsAtAGroupsCollectives) {
  if (!on_ranks(2)) return;
  const auto meet_often = [] {
    for (int turn = 0; turn < 100; ++turn) EXPECT_OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  };
  std::thread other(meet_often);
  meet_often();
  other.join();
}

// Sets the two limits, and expects a user's reduction of `most` words to be the largest that works.
void expect_largest_reduction(gaspi_number_t elem_max, gaspi_size_t buf_size, gaspi_number_t most) {
  gaspi_config_t config{};
  EXPECT_OK(gaspi_config_get(&config));
  config.allreduce_elem_max = elem_max;
  config.allreduce_buf_size = buf_size;
  EXPECT_OK(gaspi_config_set(config));
  EXPECT_OK(gaspi_proc_init(GASPI_BLOCK));
  gaspi_size_t room_bytes = 0;
  EXPECT_OK(gaspi_allreduce_buf_size(&room_bytes));
  EXPECT_EQ(room_bytes, 8 * most);
  const auto add = [](void* left, void* right, void* sum, void*, gaspi_number_t count, gaspi_size_t,
                      gaspi_timeout_t) {
    const auto* first = static_cast<long*>(left);
    std::transform(first, first + count, static_cast<long*>(right), static_cast<long*>(sum),
                   std::plus());
    return GASPI_SUCCESS;
  };
  std::vector<long> values(most + 1, 1);
  const auto reduce = [&](gaspi_number_t count) {
    return gaspi_allreduce_user(values.data(), values.data(), count, 8, add, nullptr,
                                GASPI_GROUP_ALL, GASPI_BLOCK);
  };
  EXPECT_EQ(reduce(most + 1), GASPI_ERR_INV_SIZE);
  EXPECT_OK(reduce(most));
  EXPECT_EQ(std::count(values.begin(), values.end(), 3), most);
}

TEST_P(Gaspi, TheLimitOnElementsEnlargesAUsersReduction) {
  if (is_launched(3)) expect_largest_reduction(50'000, 2040, 50'000);
}

TEST_P(Gaspi, TheLimitOnBytesEnlargesAUsersReduction) {
  if (is_launched(3)) expect_largest_reduction(255, 8000, 1000);
}

}  // namespace
}  // namespace keel::test
