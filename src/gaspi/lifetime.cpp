// `gaspi_proc_init` and `gaspi_proc_term`. After a timeout, the next call continues either.
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "gaspi/backlog.hpp"
#include "gaspi/groups.hpp"
#include "gaspi/messages.hpp"
#include "gaspi/run_protocol.hpp"

namespace keel::gaspi {
namespace {

// Held by the thread that is joining or leaving. It guards the rest.
std::atomic<bool> is_in_transition = false;
std::future<gaspi_return_t> exchange_task;
// Set by that task, and kept if it fails: other ranks may have its address, and send to it.
Job* joining_job = nullptr;
bool has_addresses = false;
bool has_joined_once = false;

template <class Body>
gaspi_return_t in_transition(const Deadline& deadline, Body body) {
  while (is_in_transition.exchange(true)) {
    if (deadline.has_expired()) return GASPI_TIMEOUT;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const gaspi_return_t result = guarded(body);
  is_in_transition = false;
  return result;
}

// Other ranks may send once the address is published, so all that the handlers use is made here.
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
      message_handler, [&job = *job](const ActiveMessage& message) { on_message(job, message); });
  for (const Counter& counter : job->worker.counters()) {
    job->statistics.push_back({std::string(counter.name)});
  }
  return job;
}

// Every pair of ranks is connected, so that each rank learns of a death from its own kernel.
// `gaspi_proc_init` waits for every rank's hello, so nobody connects to a rank that has left.
void connect_all(Job& job, const std::vector<Address>& addresses) {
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
    send_control(job, rank, {.type = MessageType::hello},
                 std::as_bytes(std::span(std::string_view(host.data()))));
  }
}

void note_transport(Job& job, gaspi_rank_t rank) {
  const std::string_view transport = job.worker.info(job.ranks[rank].endpoint)->transport;
  // An endpoint that is still connecting has no transport yet, and may get any.
  job.ranks[rank].order.set_shared_memory(transport == "shm" || transport.empty());
  if (job.config.net_info == 0) return;
  report("rank " + std::to_string(job.self) + " reaches rank " + std::to_string(rank) + " by " +
         std::string(transport.empty() ? "a transport that is still to be chosen" : transport));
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

void exchange_addresses(const gaspi_config_t& config) {
  joining_job = make_job(config).release();
  Job& job = *joining_job;
  const Launcher::Addresses addresses = job.launcher->exchange(job.worker);
  job.locked([&] { connect_all(job, addresses); });
}

gaspi_return_t join_job(const Deadline& deadline) {
  if (has_joined_once) return GASPI_ERR_INITED;
  if (!has_addresses) {
    if (!exchange_task.valid()) {
      if (joining_job != nullptr) return GASPI_ERROR;  // A rank has one try at publishing.
      exchange_task = start_task(
          [config = freeze_config()] { return guarded([&] { exchange_addresses(config); }); });
    }
    while (exchange_task.wait_for(deadline.left(std::chrono::hours(1))) !=
           std::future_status::ready) {
      if (deadline.has_expired()) return GASPI_TIMEOUT;
    }
    if (const gaspi_return_t met = exchange_task.get(); met != GASPI_SUCCESS) return met;
    has_addresses = true;
  }
  Job& job = *joining_job;
  const gaspi_return_t result = job.await(deadline.left(), [&] { return check_hellos(job); });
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

void finalize_launcher(Job& job) {
  if (!job.launcher) return;
  job.finalize_task =
      start_task([launcher = std::move(job.launcher)]() mutable { launcher.reset(); });
}

void start_leaving(Job& job) {
  if (job.leaving_since) return;
  finalize_launcher(job);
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
  const CloseOptions options{.deadline = {.at = *job.leaving_since + term_timeout}};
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
    if (target.flushed == target.written && target.last_failed_flush < target.written) continue;
    report("gaspi_proc_term: rank " + std::to_string(rank) +
           " did not confirm the writes of rank " + std::to_string(job.self) + " within " +
           std::to_string(term_timeout.count()) +
           " s, so some may be lost; call gaspi_wait_remote or gaspi_barrier first");
    result = GASPI_ERROR;
  }
  return result;
}

// Calls that were waiting are about to return. If one stays in a user's reduction, the job leaks.
void destroy_job(Job* job) {
  const Deadline deadline(1000);
  while (caller_count != 0) {
    if (deadline.has_expired()) return;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  job->locked([&] {
    job->worker.on_disconnect({});
    (void)job->worker.on_active(message_handler, {});
  });
  job->worker.progress();  // The last completions, which release segments.
  delete job;
}

gaspi_return_t disconnect_all(Job& job, const Deadline& deadline) {
  if (job.locked([&] { start_leaving(job); }) != GASPI_SUCCESS) return GASPI_ERROR;
  const auto has_closed = [&] { return has_closed_all(job); };
  if (job.worker.wait_until(has_closed, deadline.left()) != Status::ok) return GASPI_TIMEOUT;
  if (!job.finalize_task.valid()) return GASPI_SUCCESS;
  const TimePoint until = *job.leaving_since + term_timeout;
  const auto status = job.finalize_task.wait_for(deadline.left(until - Clock::now()));
  return status == std::future_status::ready || Clock::now() >= until ? GASPI_SUCCESS
                                                                      : GASPI_TIMEOUT;
}

gaspi_return_t leave_job(const Deadline& deadline) {
  const gaspi_return_t left = with_job([&](Job& job) { return disconnect_all(job, deadline); });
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
    finalize_launcher(job);
    job.finalize_task.wait_for(term_timeout);
  });
  _exit(0);
}

extern "C" {

gaspi_return_t pgaspi_proc_init(gaspi_timeout_t timeout) {
  const Deadline deadline(timeout);
  return in_transition(deadline, [&] { return join_job(deadline); });
}

gaspi_return_t pgaspi_proc_term(gaspi_timeout_t timeout) {
  const Deadline deadline(timeout);
  return in_transition(deadline, [&] { return leave_job(deadline); });
}

gaspi_return_t pgaspi_initialized(gaspi_number_t* initialized) {
  return give(initialized, running_job != nullptr);
}

}  // extern "C"
}  // namespace keel::gaspi
