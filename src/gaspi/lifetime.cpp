// Joins the job and leaves it. Both go on where they were when they are called again.
#include <sys/resource.h>
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "gaspi/groups.hpp"
#include "gaspi/messages.hpp"

namespace keel::gaspi {
namespace {

// How long a rank that leaves waits for one that does not answer, such as a stopped one.
constexpr std::chrono::seconds farewell_time{5};

// Held by the thread that is joining or leaving. It guards the next two.
std::atomic<bool> is_in_transition = false;
Job* joining_job = nullptr;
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

// Each connection takes up to two descriptors, and each mapped segment may take one for a moment.
void make_room_for_descriptors(std::size_t rank_count) {
  rlimit limit{};
  const rlim_t wanted = 4 * rank_count + 256;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted) return;
  limit.rlim_cur = std::min(wanted, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Faster ranks send as soon as the address is out, so all that their messages touch exists by then.
std::unique_ptr<Job> make_job() {
  auto job = std::make_unique<Job>();
  job->config = freeze_config();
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
gaspi_return_t dial_all(Job& job, const std::vector<Address>& addresses) {
  job.has_dialled = true;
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
  return GASPI_SUCCESS;
}

gaspi_return_t check_hellos(Job& job) {
  for (const Rank& rank : job.ranks) {
    if (!rank.host && rank.life == Life::alive) return GASPI_TIMEOUT;
  }
  for (gaspi_rank_t rank = 0; rank < job.rank_count(); ++rank) {
    if (job.config.net_info != 0 && job.ranks[rank].life == Life::alive) {
      report("rank " + std::to_string(job.self) + " reaches rank " + std::to_string(rank) + " by " +
             std::string(job.worker.info(job.ranks[rank].endpoint)->transport));
    }
    if (job.ranks[rank].host != job.ranks[job.self].host) continue;
    if (rank == job.self) job.local_rank = job.local_count;
    ++job.local_count;
  }
  return GASPI_SUCCESS;
}

gaspi_return_t join_job(const Patience& patience) {
  if (joining_job == nullptr) {
    if (has_joined_once) return GASPI_ERR_INITED;
    joining_job = make_job().release();
    has_joined_once = true;
  }
  Job& job = *joining_job;
  if (!job.has_dialled) {
    const auto addresses = job.launcher->exchange(job.worker, patience);
    if (!addresses) return GASPI_TIMEOUT;
    job.locked([&] { return dial_all(job, *addresses); });
  }
  const gaspi_return_t result = job.await(patience.left(), [&] { return check_hellos(job); });
  if (result != GASPI_SUCCESS) return result;
  job.launcher->on_joined();
  running_job = std::exchange(joining_job, nullptr);
  gaspi_uchar node = 0;
  if (pgaspi_numa_socket(&node) == GASPI_SUCCESS &&
      pgaspi_set_socket_affinity(node) != GASPI_SUCCESS) {
    report("gaspi_run -N: this host has no NUMA node " + std::to_string(node));
  }
  return GASPI_SUCCESS;
}

// A graceful close is what tells the others that this rank has left, and not died.
gaspi_return_t start_leaving(Job& job) {
  if (job.leaving_since) return GASPI_SUCCESS;
  job.leaving_since = job.worker.now();
  for (const auto& group : job.groups) {
    if (group && group->state == Group::State::committing) withdraw_offer(job, *group);
  }
  const CloseOptions options{.deadline = {.at = *job.leaving_since + farewell_time}};
  for (const Rank& rank : job.ranks) {
    ++job.closes_pending;
    job.when_done(job.worker.close(rank.endpoint, options),
                  [&job](Status) { --job.closes_pending; });
  }
  job.worker.wake();
  return GASPI_SUCCESS;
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
    return GASPI_SUCCESS;
  });
  job->worker.progress();  // The last completions, which let go of segments.
  delete job;
}

gaspi_return_t leave_job(const Patience& patience) {
  Job* job = running_job;
  if (job == nullptr) return GASPI_ERR_NOINIT;
  if (job->locked([&] { return start_leaving(*job); }) != GASPI_SUCCESS) return GASPI_ERROR;
  const auto has_closed = [&] { return job->closes_pending == 0; };
  if (job->worker.wait_until(has_closed, patience.left()) != Status::ok) return GASPI_TIMEOUT;
  running_job = nullptr;
  destroy_job(job);
  return GASPI_SUCCESS;
}

}  // namespace

// The program's threads run on, so neither its exit handlers nor a wait for its locks are safe.
void on_kill(Job& job) {
  if (ftrylockfile(stdout) == 0) std::fflush(stdout);
  if (!is_in_transition.exchange(true)) job.launcher.reset();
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
