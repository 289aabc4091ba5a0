// Posts reads and writes to the worker, in *turns* of at most `turn_bytes`.
//
// On one host the worker copies at once, under its lock. So operations beyond a turn wait in their
// target's backlog. The caller drains that until its timeout, and a thread does the rest.
#pragma once

#include "gaspi/job.hpp"

namespace keel::gaspi {

/// The limit on the bytes copied before other threads get the lock, and in flight to one rank.
inline constexpr std::size_t turn_bytes = std::size_t{4} << 20;

/// The objects that an operation keeps alive until it completes.
struct OpOwners {
  const std::shared_ptr<Queue>& queue;
  const std::shared_ptr<Segment>& local;
  const std::shared_ptr<Countdown>& countdown;
};

/// Takes up to `turns` turns at the rank's backlog. The caller must not hold the lock.
void drain_backlog(Job& job, gaspi_rank_t rank, std::size_t turns, const Deadline& deadline);

// These need the lock.

/// Whether operations of this many bytes may go to `post_op` now.
[[nodiscard]] inline bool may_post(const Job& job, const Rank& target, std::size_t size_bytes) {
  return target.backlog.empty() &&
         job.bytes_copied + target.bytes_in_flight + size_bytes <= turn_bytes;
}
void post_op(Job& job, Rank& target, const RmaOp& op, const RemoteKey& key, const OpOwners& owners);
/// If `needs_caller` holds after this, `drain_backlog` must follow.
void defer_op(Rank& target, const RmaOp& op, const RemoteKey& key, const OpOwners& owners);
/// True if the backlog can be posted now, and the backlog thread is not running.
[[nodiscard]] bool needs_caller(const Job& job, const Rank& target);
/// Continues a backlog for which no caller is waiting.
void resume_backlog(Job& job, Rank& target);
void drop_ops(Job& job, Queue& queue);
/// True if the first `count` writes to `rank` have completed remotely or failed. If not, it makes
/// sure that a flush is under way, whose completion is an event of the worker.
[[nodiscard]] bool has_settled(Job& job, gaspi_rank_t rank, std::uint64_t count);
/// How many of the writes to `target` the worker has been given in full.
[[nodiscard]] inline std::uint64_t count_posted_writes(const Rank& target) {
  return target.backlog.empty() ? target.written : target.backlog.front().writes_before;
}

}  // namespace keel::gaspi
