// Each rank runs the one test that started it, and its verdict is counted in the job's output.
#include "gaspi/ranks.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "tools/program.hpp"

namespace keel::test {

INSTANTIATE_TEST_SUITE_P(, Gaspi, testing::Values("shm", "tcp"),
                         [](const auto& test) { return test.param; });
INSTANTIATE_TEST_SUITE_P(, GaspiHeavy, testing::Values("shm", "tcp"),
                         [](const auto& test) { return test.param; });
INSTANTIATE_TEST_SUITE_P(Ib, Gaspi, testing::Values("ib"),
                         [](const auto& /*test*/) { return "ib_processes"; });

void expect_timeout(const std::function<gaspi_return_t(gaspi_timeout_t)>& call) {
  using namespace std::chrono_literals;
  EXPECT_EQ(call(GASPI_TEST), GASPI_TIMEOUT);
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(call(10), GASPI_TIMEOUT);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 10ms);
  EXPECT_LT(std::chrono::steady_clock::now() - start, 3s);
}

std::size_t count_in(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

bool Gaspi::is_launched(unsigned ranks, unsigned dead_ranks, int status) {
  if (std::getenv("GASPI_RANK") != nullptr) return true;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  setenv("KEEL_TRANSPORTS", GetParam().c_str(), 1);
  Program job(KEEL_GASPI_RUN, "-n " + std::to_string(ranks) + " /proc/" + std::to_string(getpid()) +
                                  "/exe --gtest_brief=1 --gtest_color=no --gtest_filter=" +
                                  test.test_suite_name() + '.' + test.name());
  unsetenv("KEEL_TRANSPORTS");
  EXPECT_EQ(job.finish(), status) << job.output();
  EXPECT_EQ(count_in(job.output(), "[  PASSED  ] 1 test"), ranks - dead_ranks) << job.output();
  // The launcher's status tells only of the first rank to fail.
  EXPECT_EQ(count_in(job.output(), "exited with status"), 0) << job.output();
  return false;
}

bool Gaspi::on_ranks(unsigned ranks, unsigned dead_ranks, int status) {
  if (!is_launched(ranks, dead_ranks, status)) return false;
  join();
  return true;
}

bool Gaspi::on_ranks_that_copy(unsigned ranks, unsigned dead_ranks, int status) {
  if (!is_launched(ranks, dead_ranks, status)) return false;
  setenv("KEEL_IB_ZERO_COPY", "off", 1);
  join();
  return true;
}

void Gaspi::join() {
  EXPECT_OK(gaspi_proc_init(GASPI_BLOCK));
  EXPECT_OK(gaspi_proc_rank(&rank));
  EXPECT_OK(gaspi_proc_num(&size));
}

void Gaspi::SetUp() {
  if (GetParam() != "ib") return;
  gaspi_network_t network{};
  ASSERT_EQ(gaspi_network_type(&network), GASPI_SUCCESS);
  if (network == GASPI_ETHERNET) GTEST_SKIP() << "this needs an RDMA device";
}

void Gaspi::TearDown() {
  gaspi_number_t is_running = 0;
  EXPECT_OK(gaspi_initialized(&is_running));
  if (is_running == 0) return;
  (void)gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK);  // It fails if the test has ended a rank.
  EXPECT_OK(gaspi_proc_term(GASPI_BLOCK));
}

void Gaspi::make_segment(std::size_t word_count) {
  EXPECT_OK(
      gaspi_segment_create(0, word_count * 8, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
  gaspi_pointer_t start = nullptr;
  EXPECT_OK(gaspi_segment_ptr(0, &start));
  words = static_cast<std::uint64_t*>(start);
}

gaspi_group_t Gaspi::build_group(const RankList& members) {
  gaspi_group_t group = 0;
  EXPECT_OK(gaspi_group_create(&group));
  for (const gaspi_rank_t member : members) EXPECT_OK(gaspi_group_add(group, member));
  return group;
}

gaspi_group_t Gaspi::commit_group(const RankList& members) {
  const gaspi_group_t group = build_group(members);
  EXPECT_OK(gaspi_group_commit(group, GASPI_BLOCK));
  return group;
}

RankList Gaspi::corrupt_ranks() const {
  std::vector<gaspi_state_t> states(size);
  EXPECT_OK(gaspi_state_vec_get(states.data()));
  RankList corrupt;
  for (gaspi_rank_t other = 0; other < size; ++other) {
    if (states[other] != GASPI_STATE_HEALTHY) corrupt.push_back(other);
  }
  return corrupt;
}

void Gaspi::signal(gaspi_rank_t to, gaspi_notification_id_t id) {
  EXPECT_OK(gaspi_notify(0, to, id, 1, 0, GASPI_BLOCK));
  EXPECT_OK(gaspi_wait(0, GASPI_BLOCK));
}

void Gaspi::await_signal(gaspi_notification_id_t id) {
  EXPECT_OK(gaspi_notify_waitsome(0, id, 1, &id, GASPI_BLOCK));
  EXPECT_OK(gaspi_notify_reset(0, id, nullptr));
}

pid_t Gaspi::stop_rank_one() {
  pid_t pid = rank == 1 ? getpid() : 0;
  EXPECT_OK(
      gaspi_allreduce(&pid, &pid, 1, GASPI_OP_MAX, GASPI_TYPE_INT, GASPI_GROUP_ALL, GASPI_BLOCK));
  if (rank == 1) std::raise(SIGSTOP);
  // Each of its threads stops in its own time, and a ping that times out does not prove that.
  const auto is_stopped = [](const std::filesystem::directory_entry& thread) {
    std::string line;
    std::getline(std::ifstream(thread.path() / "stat"), line);
    return line.find(") T ") != std::string::npos;
  };
  const std::string threads = "/proc/" + std::to_string(pid) + "/task";
  while (rank == 0 && !std::all_of(std::filesystem::directory_iterator(threads), {}, is_stopped))
    usleep(1000);
  return pid;
}

}  // namespace keel::test
