// Posts moves, and works backlogs off.
#include "gaspi/moves.hpp"

#include <algorithm>

namespace keel::gaspi {
namespace {

// Several fit in a turn, so that a network has the next before it has finished one.
constexpr std::size_t slice_bytes = turn_bytes / 4;

void note_end(Queue& queue, Countdown* countdown, Status status) {
  queue.has_failed |= status != Status::ok;
  if (countdown != nullptr) countdown->count(status);
}

// A notification always has a fence, which keeps it after all earlier writes. A move with no bytes
// leaves the run as it is, since a later access has nothing of it to overtake.
Request post_in_order(Worker& worker, Rank& target, const Move& move, const RemoteKey& key) {
  const AccessOrder::Run run{move.is_read, move.remote_segment};
  const bool is_fenced = move.signal || target.order.needs_fence(run, target.bytes_under_way == 0);
  if (is_fenced) (void)worker.fence(target.endpoint);
  const Request request = move.is_read
                              ? worker.get(target.endpoint, key, move.remote_offset, move.bytes)
                              : worker.put(target.endpoint, key, move.remote_offset, move.bytes,
                                           {.signal = move.signal});
  if (move.bytes.empty()) return request;
  target.order.note_access(run, is_fenced && request.pending());
  if (move.signal) target.order.end_run();
  return request;
}

// A rank that leaves must not wait for its target to make room.
bool can_go_on(const Job& job, const Rank& target) {
  return !target.backlog.empty() && (target.bytes_under_way < turn_bytes || job.leaving_since);
}

// A notification behind a write that is dropped would tell its target something false.
template <class Iterator>
void withhold_notifications_behind(Iterator move, Iterator end) {
  if (move->move.is_read) return;
  while (++move != end) {
    if (move->move.is_read || !move->move.signal) continue;
    move->move.signal.reset();
    move->queue->has_failed = true;
  }
}

// Returns its size.
std::size_t post_slice(Job& job, Rank& target) {
  WaitingMove& first = target.backlog.front();
  const MoveOwners owners{first.queue, first.local, first.countdown};
  Move slice = first.move;
  if (slice.signal) slice.signal->key = &first.signal_key;
  if (first.local && first.local->data_region == Region::none) {
    first.queue->has_failed = true;  // It was bound, and its memory is the program's again.
    withhold_notifications_behind(target.backlog.begin(), target.backlog.end());
  } else if (slice.bytes.size() > slice_bytes) {
    slice.bytes = slice.bytes.first(slice_bytes);
    slice.signal.reset();
    first.move.bytes = first.move.bytes.subspan(slice_bytes);
    first.move.remote_offset += slice_bytes;
    if (first.countdown) ++first.countdown->reads_left;
    post_move(job, target, slice, first.key, owners);
    return slice_bytes;
  } else {
    post_move(job, target, slice, first.key, owners);
  }
  --first.queue->pending;
  target.backlog.pop_front();
  return slice.bytes.size();
}

// Returns whether it could go on at once.
bool take_turn(Job& job, Rank& target) {
  for (std::size_t posted_bytes = 0; posted_bytes < turn_bytes && can_go_on(job, target);)
    posted_bytes += post_slice(job, target);
  job.bytes_copied = 0;
  return can_go_on(job, target);
}

// The lock is not fair: whoever lets go and takes it again at once gets it before any who wait.
void let_others_in() {
  if (caller_count > 1) std::this_thread::sleep_for(std::chrono::microseconds(20));
}

// The ranks take turns, so that a large move to one does not hold up the others.
void run_mover(Job& job) {
  std::size_t rank = 0;
  const auto serve_next = [&] {
    for (std::size_t tried = 0; tried < job.ranks.size(); ++tried) {
      rank = (rank + 1) % job.ranks.size();
      if (!can_go_on(job, job.ranks[rank])) continue;
      take_turn(job, job.ranks[rank]);
      job.rouse_other_callers();
      return GASPI_TIMEOUT;
    }
    job.has_mover = false;
    return GASPI_SUCCESS;
  };
  while (job.locked(serve_next) == GASPI_TIMEOUT) let_others_in();
}

void start_mover(Job& job, Rank& target) {
  if (!needs_caller(job, target)) return;
  try {
    start_errand([] { with_job(run_mover); });
    job.has_mover = true;
  } catch (const std::system_error&) {
    // With no thread to be had, late is better than never.
    while (can_go_on(job, target)) take_turn(job, target);
  }
}

}  // namespace

void post_move(Job& job, Rank& target, const Move& move, const RemoteKey& key,
               const MoveOwners& owners) {
  const Request request = post_in_order(job.worker, target, move, key);
  const std::size_t size_bytes = move.bytes.size();
  if (!request.pending()) {
    job.bytes_copied += size_bytes;
    return note_end(*owners.queue, owners.countdown.get(), request.status());
  }
  ++owners.queue->pending;
  owners.queue->requests.push_back(request);
  target.bytes_under_way += size_bytes;
  job.when_done(request, [&job, &target, size_bytes, queue = owners.queue, memory = owners.local,
                          countdown = owners.countdown](Status status) {
    --queue->pending;
    target.bytes_under_way -= size_bytes;
    note_end(*queue, countdown.get(), status);
    resume_backlog(job, target);
  });
}

void defer_move(Rank& target, const Move& move, const RemoteKey& key, const MoveOwners& owners) {
  target.backlog.push_back({.move = move,
                            .key = key,
                            .signal_key = move.signal ? *move.signal->key : RemoteKey(),
                            .queue = owners.queue,
                            .local = owners.local,
                            .countdown = owners.countdown,
                            .writes_before = target.written});
  ++owners.queue->pending;
}

bool needs_caller(const Job& job, const Rank& target) {
  return !job.has_mover && can_go_on(job, target);
}

void work_off(Job& job, gaspi_rank_t rank, std::size_t turns, const Patience& patience) {
  Rank& target = job.ranks[rank];
  const auto serve = [&] {
    const bool has_more = take_turn(job, target);
    job.rouse_other_callers();
    if (has_more && --turns > 0 && !patience.has_run_out()) return GASPI_TIMEOUT;
    start_mover(job, target);
    return GASPI_SUCCESS;
  };
  do {
    let_others_in();
  } while (job.locked(serve) == GASPI_TIMEOUT);
}

void resume_backlog(Job& job, Rank& target) {
  if (!needs_caller(job, target)) return;
  take_turn(job, target);
  start_mover(job, target);
}

void drop_moves(Job& job, Queue& queue) {
  for (const gaspi_rank_t rank : queue.targets.ranks()) {
    auto& backlog = job.ranks[rank].backlog;
    const auto is_dropped = [&](const WaitingMove& move) { return move.queue.get() == &queue; };
    const auto first_write = std::ranges::find_if(
        backlog, [&](const WaitingMove& move) { return is_dropped(move) && !move.move.is_read; });
    if (first_write != backlog.end()) withhold_notifications_behind(first_write, backlog.end());
    const std::size_t dropped = backlog.remove_if(is_dropped);
    queue.pending -= dropped;
    if (dropped != 0) job.rouse_other_callers();
  }
}

}  // namespace keel::gaspi
