// Posts reads and writes, and drains the backlogs.
#include "gaspi/backlog.hpp"

#include <algorithm>

namespace keel::gaspi {
namespace {

// Several fit in a turn, so that a network has the next before it has finished one.
constexpr std::size_t slice_bytes = turn_bytes / 4;

void note_end(Queue& queue, Countdown* countdown, Status status) {
  queue.has_failed |= status != Status::ok;
  if (countdown != nullptr) countdown->count(status);
}

// A notification always has a fence, which keeps it after all earlier writes. An operation with no
// bytes does not end the run, since it has no data that a later access could overtake.
Request post_in_order(Worker& worker, Rank& target, const RmaOp& op, const RemoteKey& key) {
  const AccessOrder::Run run{op.is_read, op.remote_segment};
  const bool is_fenced = op.signal || target.order.needs_fence(run, target.bytes_in_flight == 0);
  if (is_fenced) (void)worker.fence(target.endpoint);
  const Request request = op.is_read ? worker.get(target.endpoint, key, op.remote_offset, op.bytes)
                                     : worker.put(target.endpoint, key, op.remote_offset, op.bytes,
                                                  {.signal = op.signal});
  if (op.bytes.empty()) return request;
  target.order.note_access(run, is_fenced && request.pending());
  if (op.signal) target.order.end_run();
  return request;
}

// A rank that leaves must not wait for its target to make room.
bool can_post(const Job& job, const Rank& target) {
  return !target.backlog.empty() && (target.bytes_in_flight < turn_bytes || job.leaving_since);
}

// A notification behind a write that is dropped would tell its target something false.
template <class Iterator>
void withhold_notifications_behind(Iterator queued, Iterator end) {
  if (queued->op.is_read) return;
  while (++queued != end) {
    if (queued->op.is_read || !queued->op.signal) continue;
    queued->op.signal.reset();
    queued->queue->has_failed = true;
  }
}

// Posts the next slice of the backlog, and returns its size.
std::size_t post_slice(Job& job, Rank& target) {
  QueuedOp& first = target.backlog.front();
  const OpOwners owners{first.queue, first.local, first.countdown};
  RmaOp slice = first.op;
  if (slice.signal) slice.signal->key = &first.signal_key;
  if (first.local && first.local->data_region == Region::none) {
    first.queue->has_failed = true;  // It was bound, and its memory is the program's again.
    withhold_notifications_behind(target.backlog.begin(), target.backlog.end());
  } else if (slice.bytes.size() > slice_bytes) {
    slice.bytes = slice.bytes.first(slice_bytes);
    slice.signal.reset();
    first.op.bytes = first.op.bytes.subspan(slice_bytes);
    first.op.remote_offset += slice_bytes;
    if (first.countdown) ++first.countdown->reads_left;
    post_op(job, target, slice, first.key, owners);
    return slice_bytes;
  } else {
    post_op(job, target, slice, first.key, owners);
  }
  --first.queue->pending;
  target.backlog.pop_front();
  return slice.bytes.size();
}

// Posts up to `turn_bytes`, and returns whether more could be posted at once.
bool take_turn(Job& job, Rank& target) {
  for (std::size_t posted_bytes = 0; posted_bytes < turn_bytes && can_post(job, target);)
    posted_bytes += post_slice(job, target);
  job.bytes_copied = 0;
  return can_post(job, target);
}

// The lock is not fair: a thread that unlocks and locks again at once passes those that wait.
void yield_lock() {
  if (caller_count > 1) std::this_thread::sleep_for(std::chrono::microseconds(20));
}

// Serves the ranks round-robin, so that a large transfer to one does not hold up the others.
void run_backlog_thread(Job& job) {
  std::size_t rank = 0;
  const auto serve_next = [&] {
    for (std::size_t tried = 0; tried < job.ranks.size(); ++tried) {
      rank = (rank + 1) % job.ranks.size();
      if (!can_post(job, job.ranks[rank])) continue;
      take_turn(job, job.ranks[rank]);
      job.wake_other_callers();
      return GASPI_TIMEOUT;
    }
    job.has_backlog_thread = false;
    return GASPI_SUCCESS;
  };
  while (job.locked(serve_next) == GASPI_TIMEOUT) yield_lock();
}

void start_backlog_thread(Job& job, Rank& target) {
  if (!needs_caller(job, target)) return;
  try {
    start_task([] { with_job(run_backlog_thread); });
    job.has_backlog_thread = true;
  } catch (const std::system_error&) {
    // If no thread can be started, the caller does the work, even beyond its timeout.
    while (can_post(job, target)) take_turn(job, target);
  }
}

}  // namespace

void post_op(Job& job, Rank& target, const RmaOp& op, const RemoteKey& key,
             const OpOwners& owners) {
  const Request request = post_in_order(job.worker, target, op, key);
  const std::size_t size_bytes = op.bytes.size();
  if (!request.pending()) {
    job.bytes_copied += size_bytes;
    return note_end(*owners.queue, owners.countdown.get(), request.status());
  }
  ++owners.queue->pending;
  owners.queue->requests.push_back(request);
  target.bytes_in_flight += size_bytes;
  job.when_done(request, [&job, &target, size_bytes, queue = owners.queue, memory = owners.local,
                          countdown = owners.countdown](Status status) {
    --queue->pending;
    target.bytes_in_flight -= size_bytes;
    note_end(*queue, countdown.get(), status);
    resume_backlog(job, target);
  });
}

void defer_op(Rank& target, const RmaOp& op, const RemoteKey& key, const OpOwners& owners) {
  target.backlog.push_back({.op = op,
                            .key = key,
                            .signal_key = op.signal ? *op.signal->key : RemoteKey(),
                            .queue = owners.queue,
                            .local = owners.local,
                            .countdown = owners.countdown,
                            .writes_before = target.written});
  ++owners.queue->pending;
}

bool needs_caller(const Job& job, const Rank& target) {
  return !job.has_backlog_thread && can_post(job, target);
}

void drain_backlog(Job& job, gaspi_rank_t rank, std::size_t turns, const Deadline& deadline) {
  Rank& target = job.ranks[rank];
  const auto serve = [&] {
    const bool has_more = take_turn(job, target);
    job.wake_other_callers();
    if (has_more && --turns > 0 && !deadline.has_expired()) return GASPI_TIMEOUT;
    start_backlog_thread(job, target);
    return GASPI_SUCCESS;
  };
  do {
    yield_lock();
  } while (job.locked(serve) == GASPI_TIMEOUT);
}

void resume_backlog(Job& job, Rank& target) {
  if (!needs_caller(job, target)) return;
  take_turn(job, target);
  start_backlog_thread(job, target);
}

void drop_ops(Job& job, Queue& queue) {
  for (const gaspi_rank_t rank : queue.targets.ranks()) {
    auto& backlog = job.ranks[rank].backlog;
    const auto is_dropped = [&](const QueuedOp& each) { return each.queue.get() == &queue; };
    const auto first_write = std::ranges::find_if(
        backlog, [&](const QueuedOp& each) { return is_dropped(each) && !each.op.is_read; });
    if (first_write != backlog.end()) withhold_notifications_behind(first_write, backlog.end());
    const std::size_t dropped = backlog.remove_if(is_dropped);
    queue.pending -= dropped;
    if (dropped != 0) job.wake_other_callers();
  }
}

}  // namespace keel::gaspi
