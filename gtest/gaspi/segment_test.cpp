// Making, listing and deleting segments.
#include <array>

#include "gaspi/ranks.hpp"

namespace keel::test {
namespace {

std::vector<gaspi_segment_id_t> listed_segments() {
  gaspi_number_t count = 0;
  EXPECT_OK(gaspi_segment_num(&count));
  std::vector<gaspi_segment_id_t> ids(count);
  EXPECT_OK(gaspi_segment_list(count, ids.data()));
  return ids;
}

TEST_P(Gaspi, EverySegmentThatAnIdCanNameWorks) {
  if (!is_launched(2)) return;
  gaspi_config_t config;
  EXPECT_OK(gaspi_config_get(&config));
  config.segment_max = 257;
  EXPECT_EQ(gaspi_config_set(config), GASPI_ERR_CONFIG);
  config.segment_max = 256;
  EXPECT_OK(gaspi_config_set(config));
  join();
  EXPECT_EQ(gaspi_config_set(config), GASPI_ERR_INITED);
  for (unsigned number = 0; number < 256; ++number) {
    auto id = static_cast<gaspi_segment_id_t>(~number);
    EXPECT_OK(gaspi_segment_avail_local(&id));
    EXPECT_EQ(id, number);
    EXPECT_OK(gaspi_segment_create(id, 8, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    gaspi_atomic_value_t old_value = 1;
    EXPECT_OK(gaspi_atomic_fetch_add(id, 0, next(), 1, &old_value, GASPI_BLOCK));
    EXPECT_EQ(old_value, 0);
  }
  EXPECT_EQ(listed_segments().size(), 256);
}

TEST_P(Gaspi, SegmentsAreListedAtOnceAndOutliveTheirGroups) {
  if (!on_ranks(4)) return;
  using Ids = std::vector<gaspi_segment_id_t>;
  std::array<char, 64> mine{};
  std::array<char, 64> other{};
  EXPECT_OK(gaspi_segment_bind(9, mine.data(), mine.size(), 0));
  EXPECT_EQ(listed_segments(), Ids{9});
  EXPECT_OK(gaspi_segment_alloc(3, 100, GASPI_ALLOC_DEFAULT));
  EXPECT_EQ(listed_segments(), (Ids{3, 9}));

  EXPECT_EQ(gaspi_segment_bind(9, other.data(), 8, 0), GASPI_ERR_INV_SEG);
  EXPECT_EQ(gaspi_segment_use(9, other.data(), 8, GASPI_GROUP_ALL, GASPI_BLOCK, 0),
            GASPI_ERR_INV_SEG);
  gaspi_pointer_t start = nullptr;
  gaspi_size_t bytes = 0;
  EXPECT_OK(gaspi_segment_ptr(9, &start));
  EXPECT_OK(gaspi_segment_size(9, rank, &bytes));
  EXPECT_EQ(start, mine.data());
  EXPECT_EQ(bytes, mine.size());

  // More rounds than there are group IDs.
  for (gaspi_rank_t round = 0; round < 48; ++round) {
    RankList members{0, 1, 2, 3};
    if (rank == round % size) continue;
    std::erase(members, round % size);
    const gaspi_group_t group = commit_group(members);
    EXPECT_OK(gaspi_segment_create(5, 8, group, GASPI_BLOCK, GASPI_ALLOC_DEFAULT));
    EXPECT_OK(gaspi_group_delete(group));
    EXPECT_EQ(listed_segments(), (Ids{3, 5, 9}));
    EXPECT_OK(gaspi_segment_delete(5));
  }
  EXPECT_OK(gaspi_segment_delete(9));
  EXPECT_EQ(listed_segments(), Ids{3});
}

TEST_P(Gaspi, MembersMayGiveANewSegmentDifferentIds) {
  if (!on_ranks(3)) return;
  static std::uint64_t bound = 0;
  const auto created_id = [](gaspi_rank_t owner) { return static_cast<gaspi_segment_id_t>(owner); };
  const auto used_id = static_cast<gaspi_segment_id_t>(9 - rank);
  EXPECT_OK(
      gaspi_segment_create(created_id(rank), 8, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_ALLOC_DEFAULT));
  EXPECT_OK(gaspi_segment_use(used_id, &bound, 8, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
  gaspi_atomic_value_t old_value = 0;
  EXPECT_OK(
      gaspi_atomic_fetch_add(created_id(next()), 0, next(), rank + 1, &old_value, GASPI_BLOCK));
  EXPECT_EQ(gaspi_atomic_fetch_add(created_id(rank), 0, next(), 1, &old_value, GASPI_BLOCK),
            GASPI_ERR_INV_SEG);
  EXPECT_OK(gaspi_read(used_id, 0, next(), created_id(next()), 0, 8, 0, GASPI_BLOCK));
  EXPECT_OK(gaspi_wait(0, GASPI_BLOCK));
  EXPECT_EQ(bound, rank + 1);
}

TEST_P(Gaspi, OneRankOutOfMemoryFailsTheSegmentEverywhere) {
  if (!on_ranks(2)) return;
  const gaspi_size_t bytes = rank == 1 ? gaspi_size_t{1} << 62 : 8;
  EXPECT_EQ(gaspi_segment_create(0, bytes, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_ALLOC_DEFAULT),
            GASPI_ERR_MEMALLOC);
  EXPECT_TRUE(listed_segments().empty());
  make_segment(1);
}

TEST_P(Gaspi, ASegmentWhoseMakingTimedOutGivesItsIdBack) {
  if (!on_ranks(2)) return;
  const std::array groups{commit_group({0, 1}), commit_group({0, 1}), commit_group({0, 1})};
  const auto create = [](gaspi_segment_id_t id, gaspi_group_t group, gaspi_timeout_t timeout) {
    return gaspi_segment_create(id, 8, group, timeout, GASPI_ALLOC_DEFAULT);
  };
  if (rank == 0) {
    for (gaspi_segment_id_t id = 0; id < 3; ++id)
      EXPECT_EQ(create(id, groups.at(id), GASPI_TEST), GASPI_TIMEOUT);
    // It may still succeed, and only as it was asked for.
    EXPECT_EQ(gaspi_segment_alloc(0, 8, GASPI_ALLOC_DEFAULT), GASPI_ERR_INV_SEG);
    EXPECT_EQ(gaspi_segment_create(0, 16, groups[0], GASPI_TEST, GASPI_ALLOC_DEFAULT),
              GASPI_ERR_ACTIVE_COLL);
    EXPECT_EQ(create(7, groups[0], GASPI_TEST), GASPI_ERR_ACTIVE_COLL);
    EXPECT_OK(gaspi_group_delete(groups[1]));
    EXPECT_OK(gaspi_segment_delete(2));
    EXPECT_EQ(create(2, groups[2], GASPI_BLOCK), GASPI_ERROR);
    EXPECT_EQ(listed_segments().size(), 1);
  }
  for (gaspi_segment_id_t id = 0; id < 3; ++id) EXPECT_OK(create(id, GASPI_GROUP_ALL, GASPI_BLOCK));
  // No member waits for what was given up, and no error takes another group's segment away.
  for (const gaspi_group_t group : {groups[0], groups[2]})
    EXPECT_EQ(create(0, group, GASPI_BLOCK), GASPI_ERROR);
  EXPECT_EQ(listed_segments().size(), 3);
  signal(next());
  await_signal();

  const gaspi_group_t doomed = commit_group({0, 1});
  if (rank == 0) {
    EXPECT_EQ(create(3, doomed, GASPI_TEST), GASPI_TIMEOUT);
    signal(1, 1);
    await_signal(1);
    EXPECT_OK(gaspi_proc_ping(1, GASPI_BLOCK));
    EXPECT_OK(gaspi_segment_alloc(3, 8, GASPI_ALLOC_DEFAULT));
  } else {
    await_signal(1);
    EXPECT_OK(gaspi_group_delete(doomed));
    signal(0, 1);
  }
}

}  // namespace
}  // namespace keel::test
