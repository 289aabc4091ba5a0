// Queues: waiting for them, locally and remotely, and making and ending them.
#include "gaspi/backlog.hpp"

namespace keel::gaspi {
namespace {

bool has_dead(const Job& job, const RankMarks& marks) {
  return std::ranges::any_of(marks.ranks(),
                             [&](gaspi_rank_t rank) { return job.ranks[rank].life == Life::dead; });
}

gaspi_return_t try_drain(const Job& job, Queue& queue) {
  if (queue.pending != 0) return GASPI_TIMEOUT;
  const bool has_failed = std::exchange(queue.has_failed, false) || has_dead(job, queue.targets);
  queue.size = 0;
  queue.requests.clear();
  queue.targets.clear();
  return has_failed ? GASPI_ERROR : GASPI_SUCCESS;
}

gaspi_return_t try_drain_remotely(Job& job, Queue& queue) {
  bool has_all_settled = queue.pending == 0;
  for (const gaspi_rank_t rank : queue.writes.ranks()) {
    has_all_settled &= has_settled(job, rank, queue.writes.last_of(rank));
  }
  if (!has_all_settled) return GASPI_TIMEOUT;
  for (const gaspi_rank_t rank : queue.writes.ranks()) {
    queue.has_failed |= job.ranks[rank].last_failed_flush >= queue.writes.first_of(rank);
  }
  queue.writes.clear();
  return try_drain(job, queue);
}

template <class Attempt>
gaspi_return_t await_queue(gaspi_queue_id_t id, gaspi_timeout_t timeout, Attempt attempt) {
  return with_attempts(timeout, [&](Job& job) {
    return job.queues[id] ? attempt(job, *job.queues[id]) : GASPI_ERR_INV_QUEUE;
  });
}

}  // namespace

bool has_settled(Job& job, gaspi_rank_t rank, std::uint64_t count) {
  Rank& target = job.ranks[rank];
  const std::uint64_t posted = count_posted_writes(target);
  if (target.flushing < count && count <= posted) {
    target.flushing = posted;
    job.when_done(job.worker.flush(target.endpoint), [&target, covered = posted](Status status) {
      target.flushed = std::max(target.flushed, covered);
      if (status != Status::ok)
        target.last_failed_flush = std::max(target.last_failed_flush, covered);
    });
  }
  return target.flushed >= count;
}

extern "C" {

gaspi_return_t pgaspi_wait(gaspi_queue_id_t queue, gaspi_timeout_t timeout) {
  return await_queue(queue, timeout, try_drain);
}

gaspi_return_t pgaspi_wait_remote(gaspi_queue_id_t queue, gaspi_timeout_t timeout) {
  return await_queue(queue, timeout, try_drain_remotely);
}

gaspi_return_t pgaspi_queue_purge(gaspi_queue_id_t queue, gaspi_timeout_t timeout) {
  return await_queue(queue, timeout, [](Job& job, Queue& found) {
    drop_ops(job, found);
    for (const Request request : std::exchange(found.requests, {}))
      (void)job.worker.cancel(request);
    found.writes.clear();
    return try_drain(job, found) == GASPI_TIMEOUT ? GASPI_TIMEOUT : GASPI_SUCCESS;
  });
}

gaspi_return_t pgaspi_queue_create(gaspi_queue_id_t* queue, gaspi_timeout_t /*timeout*/) {
  return with_lock([&](Job& job) {
    if (queue == nullptr) return GASPI_ERR_NULLPTR;
    const std::size_t id = first_free(job.queues, max_queues);
    if (id == max_queues) return GASPI_ERR_INV_QUEUE;
    job.queues[id] = std::make_shared<Queue>(job.ranks.size());
    return give(queue, id);
  });
}

gaspi_return_t pgaspi_queue_delete(gaspi_queue_id_t queue) {
  return with_lock([&](Job& job) {
    if (!job.queues[queue]) return GASPI_ERR_INV_QUEUE;
    job.queues[queue].reset();
    job.wake_other_callers();
    return GASPI_SUCCESS;
  });
}

gaspi_return_t pgaspi_queue_size(gaspi_queue_id_t queue, gaspi_number_t* count) {
  return with_lock([&](Job& job) {
    return job.queues[queue] ? give(count, job.queues[queue]->size) : GASPI_ERR_INV_QUEUE;
  });
}

gaspi_return_t pgaspi_queue_num(gaspi_number_t* count) {
  return with_lock([&](Job& job) { return give(count, count_used(job.queues)); });
}

}  // extern "C"
}  // namespace keel::gaspi
