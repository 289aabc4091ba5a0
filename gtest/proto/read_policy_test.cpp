// The choice between reading and streaming, under times that the test makes up.
#include "proto/rndv/read_policy.hpp"

#include <gtest/gtest.h>

namespace keel::detail {
namespace {

constexpr std::size_t transfer_bytes = 100'000;
constexpr Duration fast{10'000};
constexpr Duration slow{15'000};

// How many of a thousand transfers are read.
int count_reads(ReadPolicy& policy, std::size_t size_bytes, Duration read, Duration stream) {
  int reads = 0;
  for (int transfer = 0; transfer < 1000; ++transfer) {
    const bool is_read = policy.choose_read(size_bytes);
    policy.record(size_bytes, is_read, is_read ? read : stream);
    reads += is_read ? 1 : 0;
  }
  return reads;
}

TEST(ReadChoice, SettlesOnTheFasterWayForEachSize) {
  ReadPolicy policy;
  EXPECT_GT(count_reads(policy, transfer_bytes, fast, slow), 950);
  EXPECT_LT(count_reads(policy, 4 * transfer_bytes, slow, fast), 50);
}

TEST(ReadChoice, ALargeReadIsTriedOnlyIfStreamsAreSlow) {
  using std::chrono::milliseconds;
  constexpr std::size_t size_bytes = 100'000'000;
  ReadPolicy policy;
  EXPECT_EQ(count_reads(policy, SIZE_MAX, fast, slow), 0);
  EXPECT_EQ(count_reads(policy, size_bytes, milliseconds(30), milliseconds(10)), 0);
  EXPECT_GT(count_reads(policy, size_bytes, milliseconds(30), milliseconds(500)), 950);
}

TEST(ReadChoice, NoticesThatTheOtherWayHasBecomeFaster) {
  ReadPolicy policy;
  EXPECT_GT(count_reads(policy, transfer_bytes, fast, slow), 950);
  count_reads(policy, transfer_bytes, fast, fast / 2);
  EXPECT_LT(count_reads(policy, transfer_bytes, fast, fast / 2), 50);
}

TEST(ReadChoice, SoonForgivesStreamsTheirSlowStart) {
  ReadPolicy policy;
  for (int transfer = 0; transfer < 16; ++transfer) {
    const bool is_read = policy.choose_read(transfer_bytes);
    policy.record(transfer_bytes, is_read, is_read ? slow : 10 * slow);
  }
  EXPECT_LT(count_reads(policy, transfer_bytes, slow, fast), 50);
}

TEST(ReadChoice, SoonStopsWaitingForABusySender) {
  using std::chrono::microseconds;
  constexpr std::size_t size_bytes = 4 << 20;
  ReadPolicy policy;
  count_reads(policy, size_bytes, microseconds(600), microseconds(200));
  int streams = 0;
  for (int transfer = 0; transfer < 16; ++transfer) {
    const bool is_read = policy.choose_read(size_bytes);
    policy.record(size_bytes, is_read, microseconds(is_read ? 600 : 30'000));
    streams += is_read ? 0 : 1;
  }
  EXPECT_LE(streams, 6);
}

TEST(ReadChoice, IsNotSwayedByOneStall) {
  ReadPolicy policy;
  count_reads(policy, transfer_bytes, fast, slow);
  policy.record(transfer_bytes, true, std::chrono::seconds(1));
  EXPECT_GT(count_reads(policy, transfer_bytes, fast, slow), 950);
}

}  // namespace
}  // namespace keel::detail
