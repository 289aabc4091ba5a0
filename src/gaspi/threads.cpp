// The team of threads that `GASPI_Threads.h` offers.
#include <sched.h>

#include <climits>
#include <condition_variable>
#include <mutex>

#include "GASPI_Threads.h"
#include "gaspi/job.hpp"

namespace keel::gaspi {
namespace {

/// A barrier of the team's threads, which is used again and again.
struct Meeting {
  int arrived = 0;
  std::uint64_t round = 0;
  /// Whether a thread is in the barrier of the ranks.
  bool has_envoy = false;
  gaspi_return_t last_result = GASPI_SUCCESS;
};

struct Team {
  void resize(int count) {
    size = count;
    registered = 0;
    // No thread takes an earlier team's round for one that has just ended.
    for (Meeting* meeting : {&of_threads, &of_ranks}) *meeting = {.round = meeting->round + 2};
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  int size = 0;
  int registered = 0;
  int running = 0;
  Meeting of_threads;
  Meeting of_ranks;
};

// Never destroyed, since its threads may outlive `main`.
Team& team() {
  static Team& only = *new Team;
  return only;
}

thread_local int number_in_team = -1;
// The round of `Team::of_ranks` in which this thread's call has timed out.
thread_local std::optional<std::uint64_t> unfinished_round;

// Once all have arrived, one of those that have time left runs `action`, and all get its result.
// A thread whose call times out still counts as arrived.
template <class Action>
gaspi_return_t meet(Meeting& meeting, std::optional<std::uint64_t>& round, const Patience& patience,
                    Action action) {
  Team& all = team();
  std::unique_lock lock(all.mutex);
  if (!round || meeting.round > *round + 1) {
    round = meeting.round;
    ++meeting.arrived;
  }
  while (meeting.round == round) {
    if (meeting.arrived < all.size || meeting.has_envoy) {
      if (patience.has_run_out()) return GASPI_TIMEOUT;
      all.changed.wait_for(lock, patience.left(std::chrono::hours(1)));
      continue;
    }
    meeting.has_envoy = true;
    lock.unlock();
    const gaspi_return_t result = action();
    lock.lock();
    if (meeting.round != round) break;
    meeting.has_envoy = false;
    all.changed.notify_all();
    if (result == GASPI_TIMEOUT) return result;
    meeting = {.round = *round + 1, .last_result = result};
  }
  const bool is_same_team = meeting.round == *round + 1;
  round.reset();
  return is_same_team ? meeting.last_result : GASPI_ERROR;
}

}  // namespace

extern "C" {

gaspi_return_t gaspi_threads_get_num_cores(gaspi_int* count) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? give(count, CPU_COUNT(&allowed))
                                                             : GASPI_ERROR;
}

gaspi_return_t gaspi_threads_init_user(unsigned int count) {
  if (count == 0 || count > INT_MAX) return GASPI_ERR_INV_NUM;
  const std::lock_guard lock(team().mutex);
  team().resize(static_cast<int>(count));
  return GASPI_SUCCESS;
}

gaspi_return_t gaspi_threads_init(gaspi_int* count) {
  const gaspi_return_t result = gaspi_threads_get_num_cores(count);
  return result == GASPI_SUCCESS ? gaspi_threads_init_user(*count) : result;
}

gaspi_return_t gaspi_threads_term() {
  std::unique_lock lock(team().mutex);
  team().changed.wait(lock, [] { return team().running == 0; });
  team().resize(0);
  return GASPI_SUCCESS;
}

gaspi_return_t gaspi_threads_run(void* (*function)(void*), void* argument) {
  if (function == nullptr) return GASPI_ERR_NULLPTR;
  return guarded([&] {
    const std::lock_guard lock(team().mutex);
    std::thread([=] {
      // A destructor, since the function may end with `pthread_exit`.
      const auto sign_off = [](Team* all) {
        const std::lock_guard last(all->mutex);
        --all->running;
        all->changed.notify_all();
      };
      const std::unique_ptr<Team, decltype(sign_off)> membership(&team(), sign_off);
      function(argument);
    }).detach();
    ++team().running;
    return GASPI_SUCCESS;
  });
}

gaspi_return_t gaspi_threads_register(gaspi_int* number) {
  if (number == nullptr) return GASPI_ERR_NULLPTR;
  const std::lock_guard lock(team().mutex);
  if (team().registered >= team().size) return GASPI_ERROR;
  number_in_team = team().registered++;
  return give(number, number_in_team);
}

gaspi_return_t gaspi_threads_get_tid(gaspi_int* number) {
  return number_in_team < 0 ? GASPI_ERROR : give(number, number_in_team);
}

gaspi_return_t gaspi_threads_get_total(gaspi_int* count) {
  const std::lock_guard lock(team().mutex);
  return give(count, team().size);
}

void gaspi_threads_sync() {
  std::optional<std::uint64_t> round;
  meet(team().of_threads, round, Patience(GASPI_BLOCK), [] { return GASPI_SUCCESS; });
}

gaspi_return_t gaspi_threads_sync_all(gaspi_group_t group, gaspi_timeout_t timeout) {
  const Patience patience(timeout);
  return meet(team().of_ranks, unfinished_round, patience,
              [&] { return pgaspi_barrier(group, patience.left_ms()); });
}

}  // extern "C"
}  // namespace keel::gaspi
