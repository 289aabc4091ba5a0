// The team of threads that `GASPI_Threads.h` offers.
#include <sched.h>

#include <climits>
#include <condition_variable>
#include <mutex>

#include "GASPI_Threads.h"
#include "gaspi/job.hpp"

namespace keel::gaspi {
namespace {

struct Team {
  std::mutex mutex;
  std::condition_variable changed;
  int size = 0;
  int registered = 0;
  int running = 0;
  int arrived = 0;
  std::uint64_t round = 0;
  gaspi_return_t round_result = GASPI_SUCCESS;
};

// Never destroyed, since its threads may outlive `main`.
Team& team() {
  static Team& only = *new Team;
  return only;
}

thread_local int number_in_team = -1;

// The last thread to arrive runs `action`, and all return its result.
template <class Action>
gaspi_return_t meet(Action action) {
  Team& all = team();
  std::unique_lock lock(all.mutex);
  if (++all.arrived < all.size) {
    all.changed.wait(lock, [&all, round = all.round] { return all.round != round; });
    return all.round_result;
  }
  all.round_result = action();
  all.arrived = 0;
  ++all.round;
  all.changed.notify_all();
  return all.round_result;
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
  team().size = static_cast<int>(count);
  team().registered = 0;
  return GASPI_SUCCESS;
}

gaspi_return_t gaspi_threads_init(gaspi_int* count) {
  const gaspi_return_t result = gaspi_threads_get_num_cores(count);
  return result == GASPI_SUCCESS ? gaspi_threads_init_user(*count) : result;
}

gaspi_return_t gaspi_threads_term() {
  std::unique_lock lock(team().mutex);
  team().changed.wait(lock, [] { return team().running == 0; });
  team().size = team().registered = 0;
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
  meet([] { return GASPI_SUCCESS; });
}

gaspi_return_t gaspi_threads_sync_all(gaspi_group_t group, gaspi_timeout_t timeout) {
  return meet([&] { return pgaspi_barrier(group, timeout); });
}

}  // extern "C"
}  // namespace keel::gaspi
