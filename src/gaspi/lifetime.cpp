// Joins the job and leaves it. Both go on where they were when they are called again.
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "gaspi/groups.hpp"
#include "gaspi/messages.hpp"
#include "gaspi/moves.hpp"
#include "gaspi/run_protocol.hpp"

namespace keel::gaspi {
namespace {

// Held by the thread that is joining or leaving. It guards the rest.
std::atomic<bool> is_in_transition = false;
std::future<gaspi_return_t> exchange_errand;
// Set by that errand, and kept if that fails: other ranks may have its address, and send to it.
Job* joining_job = nullptr;
bool has_met = false;
bool has_joined_once = false;

template <class Body>
gaspi_return_t in_transition(const Patience& patience, Body body) {
  while (is_in_transition.exchange(true)) {
    if (patience.has_run_out()) return GASPI_TIMEOUT;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const gaspi_return_t result = guarded(body);
  is_in_transition = false;
  return result;
}

// Faster ranks send as soon as the address is out, so all that their messages touch exists by then.
std::unique_ptr<Job> make_job(const gaspi_config_t& config) {
  auto job = std::make_unique<Job>();
  job->config = config;
  job->launcher = find_launcher();
  const auto [rank, count] = job->launcher->place();
  if (count > USHRT_MAX || rank >= count) {
    throw std::runtime_error("the launcher calls this rank " + std::to_string(rank) + " of " +
                             std::to_string(count) + ", and a job has 1 to 65535 ranks");
  }
  job->self = static_cast<gaspi_rank_t>(rank);
  job->ranks.resize(count);
  make_room_for_descriptors(count);
  for (gaspi_uint id = 0; id < job->config.queue_num; ++id) {
    job->queues[id] = std::make_shared<Queue>(count);
  }
  job->groups[GASPI_GROUP_ALL] = make_group_of_all(*job);
  job->worker = Context::create().value().create_worker({.progress_thread = true}).value();
  job->worker.on_disconnect([&job = *job](const EndpointInfo& info) { on_disconnect(job, info); });
  (void)job->worker.on_active(
      notice_handler, [&job = *job](const ActiveMessage& message) { on_message(job, message); });
  for (const Counter& counter : job->worker.counters()) {
    job->statistics.push_back({std::string(counter.name)});
  }
  return job;
}

// Every pair is connected, so that each rank learns of each death from the kernel and needs nobody
// to pass it on. No rank goes on before all have said hello, so none is dialled after it has left.
void dial_all(Job& job, const std::vector<Address>& addresses) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  for (gaspi_rank_t rank = 0; rank < job.rank_count(); ++rank) {
    const Result<Endpoint> endpoint = job.worker.connect(addresses[rank]);
    if (!endpoint) {
      mark_dead(
          job, rank,
          addresses[rank].empty() ? "it ended before it had joined" : endpoint.error().message);
      continue;
    }
    job.ranks[rank].endpoint = endpoint.value();
    tell(job, rank, {.topic = Topic::hello},
         std::as_bytes(std::span(std::string_view(host.data()))));
  }
}

void note_transport(Job& job, gaspi_rank_t rank) {
  const std::string_view transport = job.worker.info(job.ranks[rank].endpoint)->transport;
  // An endpoint that is still connecting has no transport yet, and may get any.
  job.ranks[rank].order.set_shared_memory(transport == "shm" || transport.empty());
  if (job.config.net_info == 0) return;
  report("rank " + std::to_string(job.self) + " reaches rank " + std::to_string(rank) + " by " +
         std::string(transport));
}

gaspi_return_t check_hellos(Job& job) {
  for (const Rank& rank : job.ranks) {
    if (!rank.host && rank.life == Life::alive) return GASPI_TIMEOUT;
  }
  for (gaspi_rank_t rank = 0; rank < job.rank_count(); ++rank) {
    if (job.ranks[rank].life == Life::alive) note_transport(job, rank);
    if (job.ranks[rank].host != job.ranks[job.self].host) continue;
    if (rank == job.self) job.local_rank = job.local_count;
    ++job.local_count;
  }
  return GASPI_SUCCESS;
}

void meet_others(const gaspi_config_t& config) {
  joining_job = make_job(config).release();
  Job& job = *joining_job;
  const Launcher::Addresses addresses = job.launcher->exchange(job.worker);
  job.locked([&] { dial_all(job, addresses); });
}

gaspi_return_t join_job(const Patience& patience) {
  if (has_joined_once) return GASPI_ERR_INITED;
  if (!has_met) {
    if (!exchange_errand.valid()) {
      if (joining_job != nullptr) return GASPI_ERROR;  // A rank has one try at publishing.
      exchange_errand = start_errand(
          [config = freeze_config()] { return guarded([&] { meet_others(config); }); });
    }
    while (exchange_errand.wait_for(patience.left(std::chrono::hours(1))) !=
           std::future_status::ready) {
      if (patience.has_run_out()) return GASPI_TIMEOUT;
    }
    if (const gaspi_return_t met = exchange_errand.get(); met != GASPI_SUCCESS) return met;
    has_met = true;
  }
  Job& job = *joining_job;
  const gaspi_return_t result = job.await(patience.left(), [&] { return check_hellos(job); });
  if (result != GASPI_SUCCESS) return result;
  job.launcher->on_joined();
  has_joined_once = true;
  running_job = std::exchange(joining_job, nullptr);
  gaspi_uchar node = 0;
  if (pgaspi_numa_socket(&node) == GASPI_SUCCESS &&
      pgaspi_set_socket_affinity(node) != GASPI_SUCCESS) {
    report("gaspi_run -N: this host has no NUMA node " + std::to_string(node));
  }
  return GASPI_SUCCESS;
}

void sign_off(Job& job) {
  if (!job.launcher) return;
  job.signing_off =
      start_errand([launcher = std::move(job.launcher)]() mutable { launcher.reset(); });
}

void start_leaving(Job& job) {
  if (job.leaving_since) return;
  sign_off(job);
  job.leaving_since = job.worker.now();
  for (const auto& group : job.groups) {
    if (group && group->state == Group::State::committing) withdraw_offer(job, *group);
  }
  job.closes_pending = job.ranks.size();
  for (Rank& rank : job.ranks) resume_backlog(job, rank);
  job.worker.wake();
}

// A graceful close is what tells the others that this rank has left, and not died.
bool has_closed_all(Job& job) {
  const CloseOptions options{.deadline = {.at = *job.leaving_since + farewell_time}};
  for (gaspi_rank_t rank = 0; rank < job.rank_count(); ++rank) {
    Rank& target = job.ranks[rank];
    if (!target.backlog.empty() || target.close_status) continue;
    target.close_status = Status::pending;
    // If the close times out, this flush tells whether the writes had landed all the same.
    (void)has_settled(job, rank, target.written);
    job.when_done(job.worker.close(target.endpoint, options), [&job, &target](Status status) {
      target.close_status = status;
      --job.closes_pending;
    });
  }
  return job.closes_pending == 0;
}

// Writes to a rank that has died or left are no error here: `gaspi_wait` reports those.
gaspi_return_t check_last_writes(const Job& job) {
  gaspi_return_t result = GASPI_SUCCESS;
  for (gaspi_rank_t rank = 0; rank < job.rank_count(); ++rank) {
    const Rank& target = job.ranks[rank];
    if (target.close_status != Status::timed_out || target.written == 0) continue;
    if (target.flushed == target.written && target.last_doubtful_write < target.written) continue;
    report("gaspi_proc_term: rank " + std::to_string(rank) +
           " did not confirm the writes of rank " + std::to_string(job.self) + " within " +
           std::to_string(farewell_time.count()) +
           " s, so some may be lost; call gaspi_wait_remote or gaspi_barrier first");
    result = GASPI_ERROR;
  }
  return result;
}

// Calls that were waiting are on their way out. One that stays, in a user's reduction, keeps the
// job.
void destroy_job(Job* job) {
  const Patience patience(1000);
  while (caller_count != 0) {
    if (patience.has_run_out()) return;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  job->locked([&] {
    job->worker.on_disconnect({});
    (void)job->worker.on_active(notice_handler, {});
  });
  job->worker.progress();  // The last completions, which let go of segments.
  delete job;
}

gaspi_return_t say_farewell(Job& job, const Patience& patience) {
  if (job.locked([&] { start_leaving(job); }) != GASPI_SUCCESS) return GASPI_ERROR;
  const auto has_closed = [&] { return has_closed_all(job); };
  if (job.worker.wait_until(has_closed, patience.left()) != Status::ok) return GASPI_TIMEOUT;
  if (!job.signing_off.valid()) return GASPI_SUCCESS;
  const TimePoint until = *job.leaving_since + farewell_time;
  const auto status = job.signing_off.wait_for(patience.left(until - Clock::now()));
  return status == std::future_status::ready || Clock::now() >= until ? GASPI_SUCCESS
                                                                      : GASPI_TIMEOUT;
}

gaspi_return_t leave_job(const Patience& patience) {
  const gaspi_return_t left = with_job([&](Job& job) { return say_farewell(job, patience); });
  if (left != GASPI_SUCCESS) return left;
  const gaspi_return_t result = with_lock(check_last_writes);
  destroy_job(running_job.exchange(nullptr));
  return result;
}

}  // namespace

// The program's threads run on, so neither its exit handlers nor a wait for its locks are safe.
void on_kill(Job& job) {
  if (ftrylockfile(stdout) == 0) std::fflush(stdout);
  guarded([&] {
    if (is_in_transition.exchange(true)) return;
    if (job.launcher) job.launcher->on_killed();
    sign_off(job);
    job.signing_off.wait_for(farewell_time);
  });
  _exit(0);
}

extern "C" {

gaspi_return_t pgaspi_proc_init(gaspi_timeout_t timeout) {
  const Patience patience(timeout);
  return in_transition(patience, [&] { return join_job(patience); });
}

gaspi_return_t pgaspi_proc_term(gaspi_timeout_t timeout) {
  const Patience patience(timeout);
  return in_transition(patience, [&] { return leave_job(patience); });
}

gaspi_return_t pgaspi_initialized(gaspi_number_t* initialized) {
  return give(initialized, running_job != nullptr);
}

}  // extern "C"
}  // namespace keel::gaspi
