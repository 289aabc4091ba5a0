// Hands reads and writes to the worker, a turn at a time.
//
// On one host the worker copies at once, under its lock. So what exceeds a turn waits in its
// target's backlog. The caller works that off while its timeout lasts, and a thread does the rest.
#pragma once

#include "gaspi/job.hpp"

namespace keel::gaspi {

/// The most that is copied before other threads get the lock, or is under way to one rank.
inline constexpr std::size_t turn_bytes = std::size_t{4} << 20;

/// What a move belongs to.
struct MoveOwners {
  const std::shared_ptr<Queue>& queue;
  const std::shared_ptr<Segment>& local;
  const std::shared_ptr<Countdown>& countdown;
};

/// After a call's moves, without the lock: takes up to `turns` turns at the rank's backlog.
void work_off(Job& job, gaspi_rank_t rank, std::size_t turns, const Patience& patience);

// These need the lock.

/// Whether moves of this many bytes may go to `post_move` now.
[[nodiscard]] inline bool may_post(const Job& job, const Rank& target, std::size_t size_bytes) {
  return target.backlog.empty() &&
         job.bytes_copied + target.bytes_under_way + size_bytes <= turn_bytes;
}
void post_move(Job& job, Rank& target, const Move& move, const RemoteKey& key,
               const MoveOwners& owners);
/// If `needs_caller` holds after this, `work_off` must follow.
void defer_move(Rank& target, const Move& move, const RemoteKey& key, const MoveOwners& owners);
/// Whether the backlog can go on, and no thread of the library's will see to that.
[[nodiscard]] bool needs_caller(const Job& job, const Rank& target);
/// Goes on with a backlog for which no caller is waiting.
void resume_backlog(Job& job, Rank& target);
void drop_moves(Job& job, Queue& queue);
/// True if the first `count` writes to `rank` have completed remotely or failed. If not, it makes
/// sure that a flush is under way, whose completion is an event of the worker.
[[nodiscard]] bool has_settled(Job& job, gaspi_rank_t rank, std::uint64_t count);
/// How many of the writes to `target` the worker has been given in full.
[[nodiscard]] inline std::uint64_t count_posted_writes(const Rank& target) {
  return target.backlog.empty() ? target.written : target.backlog.front().writes_before;
}

}  // namespace keel::gaspi
