// What a rank knows of the other ranks, and of its own segments, queues and groups.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "GASPI_types.h"
#include "gaspi/access_order.hpp"
#include "keel/keel.hpp"
#include "util/non_movable.hpp"

namespace keel::gaspi {

using Bytes = std::vector<std::byte>;

inline constexpr gaspi_number_t max_queues = 64;
/// As many segments or groups as their ID type can name.
inline constexpr gaspi_number_t max_ids = 256;

/// The payload of a message, which may still be on its way.
struct Payload {
  enum class State { arriving, complete, lost };

  gaspi_rank_t sender = 0;
  State state = State::arriving;
  std::uint64_t signature = 0;
  Bytes bytes{};
};

struct RemoteSegment {
  RemoteKey data;
  RemoteKey notifications;
};

/// The commits of one set of members. Each member counts its own from 1; equal numbers match.
struct Commits {
  struct Round {
    /// A member has withdrawn its offer, so all skip this number.
    bool is_void = false;
    std::map<gaspi_rank_t, std::uint64_t> tokens{};
  };

  std::uint64_t next_number = 1;
  /// The rounds that this rank is in, and later ones for which offers have arrived.
  std::map<std::uint64_t, Round> rounds{};
};

struct Segment;
struct Queue;
struct Countdown;

/// A piece of a read or write, or a notification alone.
struct RmaOp {
  bool is_read = false;
  MutableBytes bytes{};
  gaspi_segment_id_t remote_segment = 0;
  std::uint64_t remote_offset = 0;
  /// The notification that follows its last byte.
  std::optional<Signal> signal{};
};

/// An operation in a backlog, which keeps all that it needs alive.
struct QueuedOp {
  RmaOp op;
  RemoteKey key;
  RemoteKey signal_key;
  std::shared_ptr<Queue> queue;
  std::shared_ptr<Segment> local;
  std::shared_ptr<Countdown> countdown;
  /// The target's `written` before the call that made it.
  std::uint64_t writes_before = 0;
};

enum class Life { alive, left, dead };

/// Another rank, or this one as the target of its own operations.
struct Rank {
  [[nodiscard]] bool is_corrupt() const {
    return life == Life::dead || (life == Life::alive && is_reported_dead);
  }

  Endpoint endpoint = Endpoint::none;
  Life life = Life::alive;
  /// Another rank has reported its death, before this rank's own connection has failed.
  bool is_reported_dead = false;
  /// `gaspi_proc_kill` was called for it, so its death is not logged.
  bool is_being_killed = false;
  /// Empty until this rank closes the endpoint, and `pending` until that has ended.
  std::optional<Status> close_status{};
  /// Known once its hello has arrived.
  std::optional<std::string> host{};
  std::vector<std::optional<RemoteSegment>> segments{};

  /// The operations that are not yet posted, in the order of their calls.
  std::list<QueuedOp> backlog{};
  /// The bytes of the operations that are posted and not complete.
  std::size_t bytes_in_flight = 0;
  AccessOrder order{};

  // Replies come in order, so a request's sequence number identifies its reply.
  std::uint64_t requests_sent = 0;
  std::uint64_t replies = 0;
  std::uint64_t ping_ticket = 0;

  // Counts of writes: all, those that a flush covers, and those that it has confirmed.
  std::uint64_t written = 0;
  std::uint64_t flushing = 0;
  std::uint64_t flushed = 0;
  /// The count that the last failed flush covered.
  std::uint64_t last_failed_flush = 0;

  /// This rank's permission to send it a passive message.
  enum class Turn { none, requested, granted } turn = Turn::none;
};

/// Pending requests share ownership of a segment, so that deleting it frees no memory under them.
struct Segment : NonMovable {
  explicit Segment(Worker& owner) : worker(owner) {}
  ~Segment() {
    (void)worker.deregister(data_region);
    (void)worker.deregister(notification_region);
  }

  [[nodiscard]] bool holds(gaspi_offset_t offset, gaspi_size_t size) const {
    return offset <= data.size() && size <= data.size() - offset;
  }
  [[nodiscard]] std::atomic_ref<gaspi_notification_t> notification(std::size_t id) const {
    return std::atomic_ref(notifications[id]);
  }

  Worker& worker;
  Region data_region = Region::none;
  Region notification_region = Region::none;
  bool is_bound = false;
  /// The token of the group whose collective makes it, until that has ended.
  std::optional<std::uint64_t> creator;
  MutableBytes data;
  std::span<gaspi_notification_t> notifications;
  /// The two packed keys, of equal length.
  Bytes keys;
  /// The ranks that it has been registered with, and the tickets of those requests.
  std::map<gaspi_rank_t, std::uint64_t> tickets;
};

/// Sets a notification of this rank once all the reads of a call have succeeded.
struct Countdown {
  void count(Status status) {
    // Release pairs with the acquire in `find_notification`.
    if (status == Status::ok && --reads_left == 0)
      segment->notification(id).store(1, std::memory_order_release);
  }

  std::shared_ptr<Segment> segment;
  gaspi_notification_id_t id = 0;
  std::size_t reads_left = 0;
};

/// Records the first and last nonzero mark of each rank, and lists the ranks that have one.
class RankMarks {
 public:
  explicit RankMarks(std::size_t rank_count) : marks_(rank_count) {}

  void set(gaspi_rank_t rank, std::uint64_t mark) {
    if (marks_[rank].first == 0) {
      ranks_.push_back(rank);
      marks_[rank].first = mark;
    }
    marks_[rank].second = mark;
  }
  void clear() {
    for (const gaspi_rank_t rank : ranks_) marks_[rank] = {};
    ranks_.clear();
  }
  [[nodiscard]] const std::vector<gaspi_rank_t>& ranks() const { return ranks_; }
  [[nodiscard]] std::uint64_t first_of(gaspi_rank_t rank) const { return marks_[rank].first; }
  [[nodiscard]] std::uint64_t last_of(gaspi_rank_t rank) const { return marks_[rank].second; }

 private:
  std::vector<std::pair<std::uint64_t, std::uint64_t>> marks_;
  std::vector<gaspi_rank_t> ranks_;
};

struct Queue {
  explicit Queue(std::size_t rank_count) : targets(rank_count), writes(rank_count) {}

  std::size_t size = 0;
  /// The operations that are in flight or in a backlog.
  std::size_t pending = 0;
  bool has_failed = false;
  /// Since the last wait: the requests that did not finish at once, and the targets of all.
  std::vector<Request> requests;
  RankMarks targets;
  /// Since the last remote wait: each target's `written` after this queue's writes to it.
  RankMarks writes;
};

/// One exchange of a collective.
struct Step {
  enum class Action { send, combine, replace };

  Action action = Action::send;
  std::size_t member = 0;
};

/// A collective that this rank has entered and not finished.
struct Collective {
  /// What all members, and a call that continues it, must agree on.
  std::uint64_t signature = 0;
  /// What a call that continues it must also repeat, but other members need not.
  std::uint64_t local_parameter = 0;
  /// Shared with the sends that are under way, so it is replaced and never changed.
  std::shared_ptr<Bytes> value{};
  /// Each member's `written` and `requests_sent` on entry. The first step waits for all of these.
  std::vector<std::tuple<gaspi_rank_t, std::uint64_t, std::uint64_t>> unconfirmed{};
  std::size_t next_step = 0;
};

struct Group {
  enum class State { building, committing, committed };

  State state = State::building;
  /// In ascending order.
  std::vector<gaspi_rank_t> members{};
  std::uint64_t members_hash = 0;
  /// Among the `Commits` of these members.
  std::uint64_t commit_number = 0;
  /// IDs differ between members and are reused, so a message names a group by its receiver's token.
  std::uint64_t token = 0;
  std::vector<std::uint64_t> member_tokens{};
  std::size_t own_index = 0;
  std::vector<Step> steps{};

  /// Collectives are numbered from 1. None after `last_possible` can finish on every member.
  std::uint64_t entered = 0;
  std::uint64_t last_possible = UINT64_MAX;
  std::uint64_t announced_limit = UINT64_MAX;
  std::optional<Collective> active{};
  /// The thread that is in a collective. Others wait for their turn.
  std::optional<std::thread::id> caller{};
  bool is_contended = false;
  std::size_t sends_pending = 0;
  /// By collective and sender.
  std::map<std::pair<std::uint64_t, gaspi_rank_t>, std::shared_ptr<Payload>> inbox{};
};

/// An atomic whose call has timed out.
struct Fetch {
  using Arguments = std::tuple<gaspi_rank_t, gaspi_segment_id_t, gaspi_offset_t, AtomicOp,
                               std::uint64_t, std::uint64_t>;

  Status status = Status::pending;
  gaspi_atomic_value_t old_value = 0;
};

}  // namespace keel::gaspi
