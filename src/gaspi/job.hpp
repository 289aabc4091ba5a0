// This process's state in the job, and the wrappers through which every call reaches it.
//
// The worker's lock is the only one. Handlers and the conditions of `wait_until` run under it, so
// all state is touched in those, and no thread holds a lock while it waits. Nor does one hold it
// for long: large copies are split up, and segments are made and freed outside it.
#pragma once

#include <array>
#include <atomic>
#include <future>
#include <list>
#include <new>
#include <set>
#include <string_view>
#include <thread>

#include "PGASPI.h"
#include "gaspi/deadline.hpp"
#include "gaspi/launcher.hpp"
#include "gaspi/state.hpp"
#include "util/signals.hpp"

namespace keel::gaspi {

struct Statistic {
  std::string name;
  std::uint64_t at_reset = 0;
};

/// Returns what `body` returns. A body that returns nothing has succeeded.
template <class Body>
gaspi_return_t result_of(Body&& body) {
  if constexpr (std::is_void_v<decltype(body())>) {
    return body(), GASPI_SUCCESS;
  } else {
    return body();
  }
}

struct Job {
  /// Runs `body` under the lock.
  template <class Body>
  gaspi_return_t locked(Body&& body) {
    gaspi_return_t result = GASPI_ERROR;
    const auto once = [&] {
      result = result_of(body);
      return true;
    };
    (void)worker.wait_until(std::cref(once), Duration::zero());
    return result;
  }

  /// Runs `attempt` under the lock, and again after every event while it gives `GASPI_TIMEOUT`.
  template <class Attempt>
  gaspi_return_t await(Duration timeout, Attempt&& attempt) {
    gaspi_return_t result = GASPI_ERROR;
    const auto is_over = [&] {
      result = leaving_since ? GASPI_ERROR : attempt();
      return result != GASPI_TIMEOUT;
    };
    (void)worker.wait_until(std::cref(is_over), timeout);
    return result;
  }

  /// Passes the request's status to `handler`, now or later. It needs the lock.
  template <class Handler>
  void when_done(Request request, Handler handler) {
    Status status = request.status();
    if (request.pending()) {
      status = worker.on_complete(request, [=](const Completion& end) { handler(end.status); });
      if (status == Status::ok) return;
    }
    handler(status);
  }

  /// Wakes waiting threads after a change of state that is not an event of the worker.
  void wake_other_callers();

  [[nodiscard]] gaspi_rank_t rank_count() const { return static_cast<gaspi_rank_t>(ranks.size()); }
  [[nodiscard]] const RemoteSegment* find_remote(gaspi_rank_t rank, gaspi_segment_id_t id) const {
    const auto& known = ranks[rank].segments;
    return id < known.size() && known[id] ? &*known[id] : nullptr;
  }

  Worker worker;
  std::unique_ptr<Launcher> launcher;
  gaspi_config_t config{};
  gaspi_rank_t self = 0;
  gaspi_rank_t local_rank = 0;
  gaspi_rank_t local_count = 0;
  std::optional<TimePoint> leaving_since;
  std::size_t closes_pending = 0;
  std::future<void> finalize_task;
  /// When some rank last said that it kills another.
  std::optional<TimePoint> last_kill;

  std::vector<Rank> ranks;
  std::array<std::shared_ptr<Segment>, max_ids> segments;
  std::array<std::shared_ptr<Queue>, max_ids> queues;
  std::array<std::shared_ptr<Group>, max_ids> groups;
  std::uint64_t commits_started = 0;
  /// By the hash of the members.
  std::map<std::uint64_t, Commits> commits;
  /// Whether a thread of the library's is draining the backlogs.
  bool has_backlog_thread = false;
  /// The bytes copied under the lock since it was last yielded to other threads.
  std::size_t bytes_copied = 0;
  std::list<std::shared_ptr<Payload>> passive_inbox;
  std::set<gaspi_rank_t> ranks_wanting_turn;
  std::map<std::pair<std::thread::id, Fetch::Arguments>, std::shared_ptr<Fetch>> fetches;
  std::vector<Statistic> statistics;
};

/// Set from the end of `gaspi_proc_init` to that of `gaspi_proc_term`.
inline std::atomic<Job*> running_job = nullptr;
/// The number of calls that may be using the job. Both atomics are sequentially consistent, so that
/// either a call finds no job or `gaspi_proc_term` finds the call.
inline std::atomic<int> caller_count = 0;

inline void Job::wake_other_callers() {
  if (caller_count > 1) worker.wake();
}

/// Writes a line on standard error.
void report(std::string_view message);

/// Keeps exceptions from C callers.
template <class Body>
gaspi_return_t guarded(Body&& body) noexcept {
  try {
    return result_of(body);
  } catch (const std::bad_alloc&) {
    return GASPI_ERR_MEMALLOC;
  } catch (const std::exception& error) {
    report(error.what());
    return GASPI_ERROR;
  }
}

/// Runs `body` on the job, without the lock.
template <class Body>
gaspi_return_t with_job(Body&& body) noexcept {
  if (running_job == nullptr) return GASPI_ERR_NOINIT;
  ++caller_count;
  Job* job = running_job;
  const gaspi_return_t result =
      job == nullptr ? GASPI_ERR_NOINIT : guarded([&] { return body(*job); });
  --caller_count;
  return result;
}

/// For a call that never waits.
template <class Body>
gaspi_return_t with_lock(Body&& body) noexcept {
  return with_job([&](Job& job) { return job.locked([&] { return body(job); }); });
}

/// Repeats `attempt` under the lock for as long as it returns `GASPI_TIMEOUT`, up to `timeout`.
template <class Attempt>
gaspi_return_t with_attempts(gaspi_timeout_t timeout, Attempt&& attempt) noexcept {
  return with_job(
      [&](Job& job) { return job.await(Deadline(timeout).left(), [&] { return attempt(job); }); });
}

/// Runs a blocking `body` on a thread of its own, so that the caller can keep its timeout. Nobody
/// has to wait for the result. The program's signal handlers never run on that thread.
template <class Body>
auto start_task(Body body) {
  std::packaged_task<decltype(body())()> task(std::move(body));
  auto result = task.get_future();
  const BlockedSignals inherited;
  std::thread(std::move(task)).detach();
  return result;
}

/// Stores a result in an output parameter.
template <class Out, class Value>
gaspi_return_t give(Out* out, Value value) {
  if (out == nullptr) return GASPI_ERR_NULLPTR;
  *out = static_cast<Out>(value);
  return GASPI_SUCCESS;
}

/// The lowest of the first `limit` entries that is empty, or `limit`.
template <class Table>
std::size_t first_free(const Table& table, std::size_t limit) {
  return std::find(table.begin(), table.begin() + limit, nullptr) - table.begin();
}

template <class Table>
std::size_t count_used(const Table& table) {
  return table.size() - std::count(table.begin(), table.end(), nullptr);
}

/// The settings, which can no longer change after this.
gaspi_config_t freeze_config();

/// The size of the largest reduction. Programs for GPI-2 raise it through `allreduce_elem_max`.
[[nodiscard]] inline gaspi_size_t reduction_limit_bytes(const gaspi_config_t& config) {
  return std::max(config.allreduce_buf_size, config.allreduce_elem_max * sizeof(double));
}

}  // namespace keel::gaspi
