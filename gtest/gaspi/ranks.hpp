// Runs a test's body on every rank of a job, by starting this very program under `gaspi_run`.
#pragma once

#include <GASPI.h>
#include <GASPI_Ext.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#define EXPECT_OK(call) EXPECT_EQ(call, GASPI_SUCCESS)

namespace keel::test {

using RankList = std::vector<gaspi_rank_t>;

/// Its parameter is the transport.
class Gaspi : public testing::TestWithParam<std::string> {
 protected:
  /// True on a rank, which goes on with the body. Otherwise it runs the job, and expects all ranks
  /// but `dead_ranks` to pass, and the launcher to exit with `status`.
  static bool is_launched(unsigned ranks, unsigned dead_ranks = 0, int status = 0);
  /// Also joins the job.
  bool on_ranks(unsigned ranks, unsigned dead_ranks = 0, int status = 0);
  /// The same, for a test that needs a stopped rank to take nothing, which an RDMA device would.
  bool on_ranks_that_copy(unsigned ranks, unsigned dead_ranks = 0, int status = 0);
  void join();
  void SetUp() override;
  void TearDown() override;

  /// Makes segment 0 on every rank.
  void make_segment(std::size_t word_count);
  static gaspi_group_t build_group(const RankList& members);
  static gaspi_group_t commit_group(const RankList& members);
  [[nodiscard]] RankList corrupt_ranks() const;
  [[nodiscard]] gaspi_rank_t next() const { return static_cast<gaspi_rank_t>((rank + 1) % size); }
  [[nodiscard]] gaspi_rank_t previous() const {
    return static_cast<gaspi_rank_t>((rank + size - 1) % size);
  }

  /// By a notification of segment 0.
  static void signal(gaspi_rank_t to, gaspi_notification_id_t id = 0);
  static void await_signal(gaspi_notification_id_t id = 0);
  /// Stops rank 1 with `SIGSTOP`, and returns its process once rank 0 has seen it stopped.
  pid_t stop_rank_one();

  gaspi_rank_t rank = 0;
  gaspi_rank_t size = 0;
  std::uint64_t* words = nullptr;
};

/// For what is too costly under a sanitizer.
using GaspiHeavy = Gaspi;

inline constexpr int killed_status = 137;

/// For a call that cannot end yet.
void expect_timeout(const std::function<gaspi_return_t(gaspi_timeout_t)>& call);

std::size_t count_in(const std::string& text, const std::string& part);

}  // namespace keel::test
