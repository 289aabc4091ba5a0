// The team of threads that `GASPI_Threads.h` offers.
#include <sched.h>

#include <climits>
#include <condition_variable>
#include <mutex>

#include "GASPI_Threads.h"
#include "gaspi/job.hpp"

namespace keel::gaspi {
namespace {

/// One use of a barrier of the team. Its threads share it, so its result outlives the team.
struct Round {
  std::uint64_t team_number = 0;
  int arrived = 0;
  /// Whether a thread is in the barrier of the ranks.
  bool has_leader = false;
  std::optional<gaspi_return_t> result{};
};

struct Team {
  void resize(int count) {
    size = count;
    registered = 0;
    ++number;
    for (std::shared_ptr<Round>* open : {&of_threads, &of_ranks}) {
      if (*open) std::exchange(*open, nullptr)->result = GASPI_ERROR;
    }
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::uint64_t number = 0;
  int size = 0;
  int registered = 0;
  // The rounds that have begun and not ended.
  std::shared_ptr<Round> of_threads;
  std::shared_ptr<Round> of_ranks;
};

// Never destroyed, since its threads may outlive `main`.
Team& team() {
  static Team& only = *new Team;
  return only;
}

thread_local int number_in_team = -1;
// The round of `Team::of_ranks` in which this thread's call has timed out.
thread_local std::shared_ptr<Round> unfinished_round;

// Once all threads have arrived, one whose deadline has not passed runs `action`, and all get its
// result. A thread whose call times out still counts as arrived, and keeps the round in `own`.
template <class Action>
gaspi_return_t team_barrier(std::shared_ptr<Round>& open, std::shared_ptr<Round>& own,
                            const Deadline& deadline, Action action) {
  Team& all = team();
  std::unique_lock lock(all.mutex);
  if (!own || own->team_number != all.number) {
    if (!open) open = std::make_shared<Round>(Round{.team_number = all.number});
    own = open;
    ++own->arrived;
  }
  while (!own->result) {
    if (own->arrived < all.size || own->has_leader) {
      if (deadline.has_expired()) return GASPI_TIMEOUT;
      all.changed.wait_for(lock, deadline.left(std::chrono::hours(1)));
      continue;
    }
    own->has_leader = true;
    lock.unlock();
    const gaspi_return_t result = action();
    lock.lock();
    if (own != open) break;  // `Team::resize` has set the result meanwhile.
    own->has_leader = false;
    all.changed.notify_all();
    if (result == GASPI_TIMEOUT) return result;
    own->result = result;
    open.reset();
  }
  return *std::exchange(own, nullptr)->result;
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
  const std::lock_guard lock(team().mutex);
  team().resize(0);
  return GASPI_SUCCESS;
}

gaspi_return_t gaspi_threads_run(void* (*function)(void*), void* argument) {
  if (function == nullptr) return GASPI_ERR_NULLPTR;
  return guarded([&] { std::thread(function, argument).detach(); });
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
  guarded([] {
    std::shared_ptr<Round> round;
    return team_barrier(team().of_threads, round, Deadline(GASPI_BLOCK),
                        [] { return GASPI_SUCCESS; });
  });
}

gaspi_return_t gaspi_threads_sync_all(gaspi_group_t group, gaspi_timeout_t timeout) {
  const Deadline deadline(timeout);
  return guarded([&] {
    return team_barrier(team().of_ranks, unfinished_round, deadline,
                        [&] { return pgaspi_barrier(group, deadline.left_ms()); });
  });
}

}  // extern "C"
}  // namespace keel::gaspi
