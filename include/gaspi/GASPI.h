// The GASPI standard, with the signatures of GPI-2. Any thread may make any call. A call that gives
// `GASPI_TIMEOUT` may be made again.
#ifndef KEEL_GASPI_H
#define KEEL_GASPI_H

#include "GASPI_types.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Configuration

gaspi_return_t gaspi_config_get(gaspi_config_t* config);
/// Only before `gaspi_proc_init`.
gaspi_return_t gaspi_config_set(gaspi_config_t config);

// Processes

/// Finds and connects the other ranks, once in a process's life. It succeeds also if some are dead.
gaspi_return_t gaspi_proc_init(gaspi_timeout_t timeout);
/// Leaves the job without counting as dead. It is not collective, and waits five seconds at most.
/// `GASPI_ERROR` means that a live rank had not confirmed all writes by then, so some may be lost.
/// This rank has left the job all the same.
gaspi_return_t gaspi_proc_term(gaspi_timeout_t timeout);
gaspi_return_t gaspi_proc_rank(gaspi_rank_t* rank);
gaspi_return_t gaspi_proc_num(gaspi_rank_t* count);
/// Makes another rank exit with status 0, after which it counts as dead.
gaspi_return_t gaspi_proc_kill(gaspi_rank_t rank, gaspi_timeout_t timeout);
/// Marks the ranks that have died as corrupt. One that has left by `gaspi_proc_term` is healthy.
gaspi_return_t gaspi_state_vec_get(gaspi_state_vector_t states);
/// All ranks are connected from the start, so this only fails if the rank is dead.
gaspi_return_t gaspi_connect(gaspi_rank_t rank, gaspi_timeout_t timeout);
/// The connection stays, since it is what tells of the rank's death.
gaspi_return_t gaspi_disconnect(gaspi_rank_t rank, gaspi_timeout_t timeout);

// Groups

gaspi_return_t gaspi_group_create(gaspi_group_t* group);
gaspi_return_t gaspi_group_add(gaspi_group_t group, gaspi_rank_t rank);
/// Collective. Groups with the same members must be committed in the same order on each.
gaspi_return_t gaspi_group_commit(gaspi_group_t group, gaspi_timeout_t timeout);
/// Local. Collectives that this rank has not finished fail on the other members.
gaspi_return_t gaspi_group_delete(gaspi_group_t group);
gaspi_return_t gaspi_group_num(gaspi_number_t* count);
gaspi_return_t gaspi_group_size(gaspi_group_t group, gaspi_number_t* count);
/// In ascending order.
gaspi_return_t gaspi_group_ranks(gaspi_group_t group, gaspi_rank_t* ranks);

// Segments

/// Local. Ranks on the same host read and write such a segment with no help from its owner.
gaspi_return_t gaspi_segment_alloc(gaspi_segment_id_t segment, gaspi_size_t size,
                                   gaspi_alloc_t policy);
/// Local. The memory must stay valid until the segment is deleted.
gaspi_return_t gaspi_segment_bind(gaspi_segment_id_t segment, gaspi_pointer_t pointer,
                                  gaspi_size_t size, gaspi_memory_description_t description);
/// Lets `rank` access a segment of this rank.
gaspi_return_t gaspi_segment_register(gaspi_segment_id_t segment, gaspi_rank_t rank,
                                      gaspi_timeout_t timeout);
/// Collective: allocates and registers with each member. After an error, there is no segment.
/// Members may give different IDs, and each segment is then known by the ID that its owner gave.
gaspi_return_t gaspi_segment_create(gaspi_segment_id_t segment, gaspi_size_t size,
                                    gaspi_group_t group, gaspi_timeout_t timeout,
                                    gaspi_alloc_t policy);
/// Collective: binds and registers with each member. After an error, there is no segment.
gaspi_return_t gaspi_segment_use(gaspi_segment_id_t segment, gaspi_pointer_t pointer,
                                 gaspi_size_t size, gaspi_group_t group, gaspi_timeout_t timeout,
                                 gaspi_memory_description_t description);
gaspi_return_t gaspi_segment_delete(gaspi_segment_id_t segment);
gaspi_return_t gaspi_segment_num(gaspi_number_t* count);
/// In ascending order. `count` is the room in `segments`, and at least `gaspi_segment_num`.
gaspi_return_t gaspi_segment_list(gaspi_number_t count, gaspi_segment_id_t* segments);
gaspi_return_t gaspi_segment_ptr(gaspi_segment_id_t segment, gaspi_pointer_t* pointer);

// One-sided communication. A call that posts checks all its arguments first, and waits for no
// other rank. On one host it copies while its timeout lasts, and leaves the rest to a thread. A
// rank's death is reported by `gaspi_wait`. Reads and writes to one rank take effect in the order
// of their calls, and the pieces of a list in the list's order.

gaspi_return_t gaspi_write(gaspi_segment_id_t local_segment, gaspi_offset_t local_offset,
                           gaspi_rank_t rank, gaspi_segment_id_t remote_segment,
                           gaspi_offset_t remote_offset, gaspi_size_t size, gaspi_queue_id_t queue,
                           gaspi_timeout_t timeout);
gaspi_return_t gaspi_read(gaspi_segment_id_t local_segment, gaspi_offset_t local_offset,
                          gaspi_rank_t rank, gaspi_segment_id_t remote_segment,
                          gaspi_offset_t remote_offset, gaspi_size_t size, gaspi_queue_id_t queue,
                          gaspi_timeout_t timeout);
gaspi_return_t gaspi_write_list(gaspi_number_t count, gaspi_segment_id_t* local_segments,
                                gaspi_offset_t* local_offsets, gaspi_rank_t rank,
                                gaspi_segment_id_t* remote_segments, gaspi_offset_t* remote_offsets,
                                gaspi_size_t* sizes, gaspi_queue_id_t queue,
                                gaspi_timeout_t timeout);
gaspi_return_t gaspi_read_list(gaspi_number_t count, gaspi_segment_id_t* local_segments,
                               gaspi_offset_t* local_offsets, gaspi_rank_t rank,
                               gaspi_segment_id_t* remote_segments, gaspi_offset_t* remote_offsets,
                               gaspi_size_t* sizes, gaspi_queue_id_t queue,
                               gaspi_timeout_t timeout);

/// Sets a notification of `rank`, once all earlier writes to that rank have landed.
gaspi_return_t gaspi_notify(gaspi_segment_id_t segment, gaspi_rank_t rank,
                            gaspi_notification_id_t id, gaspi_notification_t value,
                            gaspi_queue_id_t queue, gaspi_timeout_t timeout);
gaspi_return_t gaspi_write_notify(gaspi_segment_id_t local_segment, gaspi_offset_t local_offset,
                                  gaspi_rank_t rank, gaspi_segment_id_t remote_segment,
                                  gaspi_offset_t remote_offset, gaspi_size_t size,
                                  gaspi_notification_id_t id, gaspi_notification_t value,
                                  gaspi_queue_id_t queue, gaspi_timeout_t timeout);
gaspi_return_t gaspi_write_list_notify(gaspi_number_t count, gaspi_segment_id_t* local_segments,
                                       gaspi_offset_t* local_offsets, gaspi_rank_t rank,
                                       gaspi_segment_id_t* remote_segments,
                                       gaspi_offset_t* remote_offsets, gaspi_size_t* sizes,
                                       gaspi_segment_id_t notified_segment,
                                       gaspi_notification_id_t id, gaspi_notification_t value,
                                       gaspi_queue_id_t queue, gaspi_timeout_t timeout);
/// Sets a notification of the local segment to 1 once the data is there.
gaspi_return_t gaspi_read_notify(gaspi_segment_id_t local_segment, gaspi_offset_t local_offset,
                                 gaspi_rank_t rank, gaspi_segment_id_t remote_segment,
                                 gaspi_offset_t remote_offset, gaspi_size_t size,
                                 gaspi_notification_id_t id, gaspi_queue_id_t queue,
                                 gaspi_timeout_t timeout);
gaspi_return_t gaspi_read_list_notify(gaspi_number_t count, gaspi_segment_id_t* local_segments,
                                      gaspi_offset_t* local_offsets, gaspi_rank_t rank,
                                      gaspi_segment_id_t* remote_segments,
                                      gaspi_offset_t* remote_offsets, gaspi_size_t* sizes,
                                      gaspi_segment_id_t notified_segment,
                                      gaspi_notification_id_t id, gaspi_queue_id_t queue,
                                      gaspi_timeout_t timeout);

/// Waits for one of `count` notifications from `first` on. Any rank may set them, so no rank's
/// death ends the wait: to survive one, give a timeout and look at the state vector.
gaspi_return_t gaspi_notify_waitsome(gaspi_segment_id_t segment, gaspi_notification_id_t first,
                                     gaspi_number_t count, gaspi_notification_id_t* found,
                                     gaspi_timeout_t timeout);
/// Swaps the notification with zero. `old_value` may be null.
gaspi_return_t gaspi_notify_reset(gaspi_segment_id_t segment, gaspi_notification_id_t id,
                                  gaspi_notification_t* old_value);

// Queues

/// Waits until the queue's local memory is free, and empties it. `GASPI_ERROR` means that one of
/// its requests failed or went to a rank that is dead; the queue is then empty and usable too.
gaspi_return_t gaspi_wait(gaspi_queue_id_t queue, gaspi_timeout_t timeout);
/// Withdraws what has not started, which may be the rest of a large transfer. It waits for the
/// other requests, and forgets any error.
gaspi_return_t gaspi_queue_purge(gaspi_queue_id_t queue, gaspi_timeout_t timeout);
gaspi_return_t gaspi_queue_create(gaspi_queue_id_t* queue, gaspi_timeout_t timeout);
gaspi_return_t gaspi_queue_delete(gaspi_queue_id_t queue);
/// The requests since the last wait. Each element of a list is one, but a queue that is not full
/// takes a list of any length.
gaspi_return_t gaspi_queue_size(gaspi_queue_id_t queue, gaspi_number_t* count);
gaspi_return_t gaspi_queue_num(gaspi_number_t* count);

// Atomics, on words at multiples of 8. After `GASPI_TIMEOUT` the operation is under way: the same
// call by the same thread goes on waiting for it, and does not repeat it.

gaspi_return_t gaspi_atomic_fetch_add(gaspi_segment_id_t segment, gaspi_offset_t offset,
                                      gaspi_rank_t rank, gaspi_atomic_value_t addend,
                                      gaspi_atomic_value_t* old_value, gaspi_timeout_t timeout);
gaspi_return_t gaspi_atomic_compare_swap(gaspi_segment_id_t segment, gaspi_offset_t offset,
                                         gaspi_rank_t rank, gaspi_atomic_value_t expected,
                                         gaspi_atomic_value_t new_value,
                                         gaspi_atomic_value_t* old_value, gaspi_timeout_t timeout);

// Passive communication

/// Waits until `rank` has asked for a message, and sends it. After `GASPI_TIMEOUT` nothing has been
/// sent. After `GASPI_SUCCESS` the rank's current or a later receive gets it.
gaspi_return_t gaspi_passive_send(gaspi_segment_id_t segment, gaspi_offset_t offset,
                                  gaspi_rank_t rank, gaspi_size_t size, gaspi_timeout_t timeout);
/// A message that is longer than `size` gives `GASPI_ERR_INV_COMMSIZE`, and stays.
gaspi_return_t gaspi_passive_receive(gaspi_segment_id_t segment, gaspi_offset_t offset,
                                     gaspi_rank_t* sender, gaspi_size_t size,
                                     gaspi_timeout_t timeout);
/// Drops the messages that have arrived and have not been received.
gaspi_return_t gaspi_passive_queue_purge(gaspi_timeout_t timeout);

// Collectives, one at a time on each group: threads take turns. After `GASPI_TIMEOUT`, the same
// call continues. After `GASPI_ERROR` the group is of no more use: commit a new one.

/// Each member's earlier writes to the other members have landed when it ends.
gaspi_return_t gaspi_barrier(gaspi_group_t group, gaspi_timeout_t timeout);
/// Every member gets the same bits. `input` and `output` may be the same.
gaspi_return_t gaspi_allreduce(gaspi_pointer_t input, gaspi_pointer_t output, gaspi_number_t count,
                               gaspi_operation_t operation, gaspi_datatype_t type,
                               gaspi_group_t group, gaspi_timeout_t timeout);
gaspi_return_t gaspi_allreduce_user(gaspi_pointer_t input, gaspi_pointer_t output,
                                    gaspi_number_t count, gaspi_size_t element_size,
                                    gaspi_reduce_operation_t operation, gaspi_reduce_state_t state,
                                    gaspi_group_t group, gaspi_timeout_t timeout);

// Limits and settings, which may be read at any time

gaspi_return_t gaspi_group_max(gaspi_number_t* count);
gaspi_return_t gaspi_segment_max(gaspi_number_t* count);
gaspi_return_t gaspi_queue_max(gaspi_number_t* count);
gaspi_return_t gaspi_queue_size_max(gaspi_number_t* count);
gaspi_return_t gaspi_notification_num(gaspi_number_t* count);
gaspi_return_t gaspi_transfer_size_min(gaspi_size_t* size);
gaspi_return_t gaspi_transfer_size_max(gaspi_size_t* size);
gaspi_return_t gaspi_passive_transfer_size_min(gaspi_size_t* size);
gaspi_return_t gaspi_passive_transfer_size_max(gaspi_size_t* size);
/// The most bytes in one `gaspi_allreduce_user`: the larger of the setting `allreduce_buf_size` and
/// 8 times `allreduce_elem_max`.
gaspi_return_t gaspi_allreduce_buf_size(gaspi_size_t* size);
gaspi_return_t gaspi_allreduce_elem_max(gaspi_number_t* count);
gaspi_return_t gaspi_atomic_max(gaspi_atomic_value_t* value);
/// `GASPI_IB` or `GASPI_ROCE` if Keel may use such a port, and otherwise `GASPI_ETHERNET`.
gaspi_return_t gaspi_network_type(gaspi_network_t* network);
gaspi_return_t gaspi_build_infrastructure(gaspi_number_t* topology);
/// The release of GPI-2 whose interface this is.
gaspi_return_t gaspi_version(float* version);

// Time and errors

/// Milliseconds since the library was loaded.
gaspi_return_t gaspi_time_get(gaspi_time_t* time);
/// A count that grows at the rate of `gaspi_cpu_frequency`.
gaspi_return_t gaspi_time_ticks(gaspi_cycles_t* ticks);
/// Describes `code`, in a string that the caller may `free`.
gaspi_return_t gaspi_print_error(gaspi_return_t code, gaspi_string_t* message);

// Statistics: the counters of the rank's Keel worker, which are always on

gaspi_return_t gaspi_statistic_verbosity_level(gaspi_number_t level);
gaspi_return_t gaspi_statistic_counter_max(gaspi_number_t* count);
gaspi_return_t gaspi_statistic_counter_info(gaspi_statistic_counter_t counter,
                                            gaspi_statistic_argument_t* argument,
                                            gaspi_string_t* name, gaspi_string_t* description,
                                            gaspi_number_t* level);
gaspi_return_t gaspi_statistic_counter_get(gaspi_statistic_counter_t counter,
                                           gaspi_number_t argument, unsigned long* value);
gaspi_return_t gaspi_statistic_counter_reset(gaspi_statistic_counter_t counter);
/// Does nothing. A profiling tool may give it a meaning.
gaspi_return_t gaspi_pcontrol(gaspi_pointer_t argument);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
