// Reads, writes and notifications. Every call is a list of pieces, and maybe a notification.
#include <cstring>
#include <numeric>

#include "gaspi/backlog.hpp"

namespace keel::gaspi {
namespace {

struct Pieces {
  gaspi_number_t count = 0;
  const gaspi_segment_id_t* local_segments = nullptr;
  const gaspi_offset_t* local_offsets = nullptr;
  const gaspi_segment_id_t* remote_segments = nullptr;
  const gaspi_offset_t* remote_offsets = nullptr;
  const gaspi_size_t* sizes = nullptr;
};

struct Notification {
  gaspi_segment_id_t segment = 0;
  gaspi_notification_id_t id = 0;
  gaspi_notification_t value = 1;
};

struct Transfer {
  gaspi_rank_t rank = 0;
  gaspi_queue_id_t queue = 0;
  std::optional<Pieces> pieces{};
  std::optional<Notification> notification{};
};

gaspi_return_t check_pieces(const Job& job, gaspi_rank_t rank, const Pieces& pieces) {
  if (pieces.count == 0 || pieces.count > job.config.rw_list_elem_max) return GASPI_ERR_INV_NUM;
  if (pieces.local_segments == nullptr || pieces.local_offsets == nullptr ||
      pieces.remote_segments == nullptr || pieces.remote_offsets == nullptr ||
      pieces.sizes == nullptr) {
    return GASPI_ERR_NULLPTR;
  }
  for (gaspi_number_t index = 0; index < pieces.count; ++index) {
    const Segment* local = job.segments[pieces.local_segments[index]].get();
    const RemoteSegment* remote = job.find_remote(rank, pieces.remote_segments[index]);
    if (local == nullptr || remote == nullptr) return GASPI_ERR_INV_SEG;
    const gaspi_size_t remote_size = remote->data.size_bytes();
    const gaspi_size_t size = pieces.sizes[index];
    if (pieces.local_offsets[index] > local->data.size()) return GASPI_ERR_INV_LOC_OFF;
    if (pieces.remote_offsets[index] > remote_size) return GASPI_ERR_INV_REM_OFF;
    if (size > job.config.transfer_size_max || !local->holds(pieces.local_offsets[index], size) ||
        size > remote_size - pieces.remote_offsets[index]) {
      return GASPI_ERR_INV_COMMSIZE;
    }
  }
  return GASPI_SUCCESS;
}

gaspi_return_t check_notification(const Job& job, gaspi_rank_t owner,
                                  const Notification& notification) {
  const RemoteSegment* segment = job.find_remote(owner, notification.segment);
  if (segment == nullptr) return GASPI_ERR_INV_SEG;
  if (notification.id >= job.config.notification_num ||
      notification.id >= segment->notifications.size_bytes() / sizeof notification.value) {
    return GASPI_ERR_INV_NOTIF_ID;
  }
  return notification.value == 0 ? GASPI_ERR_INV_NOTIF_VAL : GASPI_SUCCESS;
}

// Checks everything, and only then takes a place in the queue.
gaspi_return_t admit(Job& job, const Transfer& transfer, gaspi_rank_t notified_rank) {
  if (transfer.rank >= job.ranks.size()) return GASPI_ERR_INV_RANK;
  Queue* queue = job.queues[transfer.queue].get();
  if (queue == nullptr) return GASPI_ERR_INV_QUEUE;
  gaspi_return_t result = GASPI_SUCCESS;
  if (transfer.pieces) result = check_pieces(job, transfer.rank, *transfer.pieces);
  if (transfer.notification && result == GASPI_SUCCESS) {
    result = check_notification(job, notified_rank, *transfer.notification);
  }
  if (result != GASPI_SUCCESS) return result;
  if (queue->size >= job.config.queue_size_max) return GASPI_QUEUE_FULL;
  queue->size += transfer.pieces ? transfer.pieces->count : 1;
  queue->targets.set(transfer.rank, 1);
  return GASPI_SUCCESS;
}

std::size_t total_bytes(const Transfer& transfer) {
  if (!transfer.pieces) return 0;
  return std::reduce(transfer.pieces->sizes, transfer.pieces->sizes + transfer.pieces->count);
}

// A write's notification is the signal of its last piece.
template <class Take>
void split_into_ops(Job& job, const Transfer& transfer, bool is_read, Take take) {
  const Rank& target = job.ranks[transfer.rank];
  const std::shared_ptr<Queue>& queue = job.queues[transfer.queue];
  std::optional<Signal> signal;
  std::shared_ptr<Countdown> countdown;
  if (transfer.notification) {
    const auto [segment, id, value] = *transfer.notification;
    if (is_read) {
      countdown =
          std::make_shared<Countdown>(Countdown{job.segments[segment], id, transfer.pieces->count});
    } else {
      signal = Signal{.offset = id * sizeof value,
                      .update = Atomic::of(AtomicOp::swap, value),
                      .key = &target.segments[segment]->notifications};
    }
  }
  if (!transfer.pieces) return take({.signal = signal}, *signal->key, {queue, {}, {}});
  const Pieces& pieces = *transfer.pieces;
  for (gaspi_number_t index = 0; index < pieces.count; ++index) {
    const std::shared_ptr<Segment>& local = job.segments[pieces.local_segments[index]];
    take({.is_read = is_read,
          .bytes = local->data.subspan(pieces.local_offsets[index], pieces.sizes[index]),
          .remote_segment = pieces.remote_segments[index],
          .remote_offset = pieces.remote_offsets[index],
          .signal = index + 1 == pieces.count ? signal : std::nullopt},
         target.segments[pieces.remote_segments[index]]->data, {queue, local, countdown});
  }
  if (countdown && countdown->reads_left == 0) job.wake_other_callers();
}

// Returns how many turns of the backlog the caller is to post itself.
std::size_t submit(Job& job, const Transfer& transfer, bool is_read) {
  Rank& target = job.ranks[transfer.rank];
  const std::size_t size_bytes = total_bytes(transfer);
  const bool posts = may_post(job, target, size_bytes);
  split_into_ops(
      job, transfer, is_read, [&](const RmaOp& op, const RemoteKey& key, const OpOwners& owners) {
        posts ? post_op(job, target, op, key, owners) : defer_op(target, op, key, owners);
      });
  if (!is_read) job.queues[transfer.queue]->writes.set(transfer.rank, ++target.written);
  return posts || !needs_caller(job, target) ? 0 : size_bytes / turn_bytes + 1;
}

template <bool is_read>
gaspi_return_t start(gaspi_timeout_t timeout, const Transfer& transfer) {
  return with_job([&](Job& job) {
    std::size_t turns = 0;
    const gaspi_return_t result = job.locked([&] {
      const gaspi_return_t admitted = admit(job, transfer, is_read ? job.self : transfer.rank);
      if (admitted == GASPI_SUCCESS) turns = submit(job, transfer, is_read);
      return admitted;
    });
    if (turns > 0) drain_backlog(job, transfer.rank, turns, Deadline(timeout));
    return result;
  });
}
constexpr auto start_writes = start<false>;
constexpr auto start_reads = start<true>;

gaspi_return_t find_notification(const Segment& segment, std::size_t first, std::size_t count,
                                 gaspi_notification_id_t* found) {
  if (found == nullptr) return GASPI_ERR_NULLPTR;
  if (count == 0) return GASPI_SUCCESS;
  const std::span<gaspi_notification_t> words = segment.notifications;
  if (first + count > words.size()) return GASPI_ERR_INV_NOTIF_ID;
  // Programs often wait on all their notifications, so `memcmp` skips the blocks that have none.
  static constexpr std::array<gaspi_notification_t, 512> none{};
  for (std::size_t start = first; start < first + count; start += none.size()) {
    const std::size_t end = std::min(start + none.size(), first + count);
    const auto block = std::as_bytes(words.subspan(start, end - start));
    if (count > 16 && std::memcmp(block.data(), none.data(), block.size()) == 0) continue;
    for (std::size_t id = start; id < end; ++id) {
      // Acquire pairs with the release of a put's signal, and that in `Countdown`.
      if (std::atomic_ref(words[id]).load(std::memory_order_acquire) != 0) return give(found, id);
    }
  }
  return GASPI_TIMEOUT;
}

}  // namespace

extern "C" {

gaspi_return_t pgaspi_write(gaspi_segment_id_t local_segment, gaspi_offset_t local_offset,
                            gaspi_rank_t rank, gaspi_segment_id_t remote_segment,
                            gaspi_offset_t remote_offset, gaspi_size_t size, gaspi_queue_id_t queue,
                            gaspi_timeout_t timeout) {
  return start_writes(
      timeout, {rank, queue,
                Pieces{1, &local_segment, &local_offset, &remote_segment, &remote_offset, &size}});
}

gaspi_return_t pgaspi_read(gaspi_segment_id_t local_segment, gaspi_offset_t local_offset,
                           gaspi_rank_t rank, gaspi_segment_id_t remote_segment,
                           gaspi_offset_t remote_offset, gaspi_size_t size, gaspi_queue_id_t queue,
                           gaspi_timeout_t timeout) {
  return start_reads(
      timeout, {rank, queue,
                Pieces{1, &local_segment, &local_offset, &remote_segment, &remote_offset, &size}});
}

gaspi_return_t pgaspi_write_list(gaspi_number_t count, gaspi_segment_id_t* local_segments,
                                 gaspi_offset_t* local_offsets, gaspi_rank_t rank,
                                 gaspi_segment_id_t* remote_segments,
                                 gaspi_offset_t* remote_offsets, gaspi_size_t* sizes,
                                 gaspi_queue_id_t queue, gaspi_timeout_t timeout) {
  return start_writes(timeout, {rank, queue,
                                Pieces{count, local_segments, local_offsets, remote_segments,
                                       remote_offsets, sizes}});
}

gaspi_return_t pgaspi_read_list(gaspi_number_t count, gaspi_segment_id_t* local_segments,
                                gaspi_offset_t* local_offsets, gaspi_rank_t rank,
                                gaspi_segment_id_t* remote_segments, gaspi_offset_t* remote_offsets,
                                gaspi_size_t* sizes, gaspi_queue_id_t queue,
                                gaspi_timeout_t timeout) {
  return start_reads(timeout, {rank, queue,
                               Pieces{count, local_segments, local_offsets, remote_segments,
                                      remote_offsets, sizes}});
}

gaspi_return_t pgaspi_notify(gaspi_segment_id_t segment, gaspi_rank_t rank,
                             gaspi_notification_id_t id, gaspi_notification_t value,
                             gaspi_queue_id_t queue, gaspi_timeout_t timeout) {
  return start_writes(timeout, {rank, queue, std::nullopt, Notification{segment, id, value}});
}

gaspi_return_t pgaspi_write_notify(gaspi_segment_id_t local_segment, gaspi_offset_t local_offset,
                                   gaspi_rank_t rank, gaspi_segment_id_t remote_segment,
                                   gaspi_offset_t remote_offset, gaspi_size_t size,
                                   gaspi_notification_id_t id, gaspi_notification_t value,
                                   gaspi_queue_id_t queue, gaspi_timeout_t timeout) {
  return start_writes(
      timeout, {rank, queue,
                Pieces{1, &local_segment, &local_offset, &remote_segment, &remote_offset, &size},
                Notification{remote_segment, id, value}});
}

gaspi_return_t pgaspi_write_list_notify(gaspi_number_t count, gaspi_segment_id_t* local_segments,
                                        gaspi_offset_t* local_offsets, gaspi_rank_t rank,
                                        gaspi_segment_id_t* remote_segments,
                                        gaspi_offset_t* remote_offsets, gaspi_size_t* sizes,
                                        gaspi_segment_id_t notified_segment,
                                        gaspi_notification_id_t id, gaspi_notification_t value,
                                        gaspi_queue_id_t queue, gaspi_timeout_t timeout) {
  return start_writes(timeout, {rank, queue,
                                Pieces{count, local_segments, local_offsets, remote_segments,
                                       remote_offsets, sizes},
                                Notification{notified_segment, id, value}});
}

gaspi_return_t pgaspi_read_notify(gaspi_segment_id_t local_segment, gaspi_offset_t local_offset,
                                  gaspi_rank_t rank, gaspi_segment_id_t remote_segment,
                                  gaspi_offset_t remote_offset, gaspi_size_t size,
                                  gaspi_notification_id_t id, gaspi_queue_id_t queue,
                                  gaspi_timeout_t timeout) {
  return start_reads(
      timeout, {rank, queue,
                Pieces{1, &local_segment, &local_offset, &remote_segment, &remote_offset, &size},
                Notification{local_segment, id}});
}

gaspi_return_t pgaspi_read_list_notify(gaspi_number_t count, gaspi_segment_id_t* local_segments,
                                       gaspi_offset_t* local_offsets, gaspi_rank_t rank,
                                       gaspi_segment_id_t* remote_segments,
                                       gaspi_offset_t* remote_offsets, gaspi_size_t* sizes,
                                       gaspi_segment_id_t notified_segment,
                                       gaspi_notification_id_t id, gaspi_queue_id_t queue,
                                       gaspi_timeout_t timeout) {
  return start_reads(timeout, {rank, queue,
                               Pieces{count, local_segments, local_offsets, remote_segments,
                                      remote_offsets, sizes},
                               Notification{notified_segment, id}});
}

gaspi_return_t pgaspi_notify_waitsome(gaspi_segment_id_t segment, gaspi_notification_id_t first,
                                      gaspi_number_t count, gaspi_notification_id_t* found,
                                      gaspi_timeout_t timeout) {
  return with_attempts(timeout, [&](Job& job) {
    const Segment* local = job.segments[segment].get();
    return local == nullptr ? GASPI_ERR_INV_SEG : find_notification(*local, first, count, found);
  });
}

gaspi_return_t pgaspi_notify_reset(gaspi_segment_id_t segment, gaspi_notification_id_t id,
                                   gaspi_notification_t* old_value) {
  return with_lock([&](Job& job) {
    const Segment* local = job.segments[segment].get();
    if (local == nullptr) return GASPI_ERR_INV_SEG;
    if (id >= local->notifications.size()) return GASPI_ERR_INV_NOTIF_ID;
    const gaspi_notification_t value = local->notification(id).exchange(0);
    if (old_value != nullptr) *old_value = value;
    return GASPI_SUCCESS;
  });
}

}  // extern "C"
}  // namespace keel::gaspi
