// The profiling interface. Each `gaspi_` function is a weak alias of the `pgaspi_` one, so a tool
// may define the first and call the second.
#ifndef KEEL_PGASPI_H
#define KEEL_PGASPI_H

#include "GASPI.h"
#include "GASPI_Ext.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// clang-format off
/// Applies a macro to the name of each function, less its prefix.
#define KEEL_GASPI_FUNCTIONS(APPLY) \
  APPLY(config_get) \
  APPLY(config_set) \
  APPLY(proc_init) \
  APPLY(proc_term) \
  APPLY(proc_rank) \
  APPLY(proc_num) \
  APPLY(proc_kill) \
  APPLY(state_vec_get) \
  APPLY(connect) \
  APPLY(disconnect) \
  APPLY(group_create) \
  APPLY(group_add) \
  APPLY(group_commit) \
  APPLY(group_delete) \
  APPLY(group_num) \
  APPLY(group_size) \
  APPLY(group_ranks) \
  APPLY(segment_alloc) \
  APPLY(segment_bind) \
  APPLY(segment_register) \
  APPLY(segment_create) \
  APPLY(segment_use) \
  APPLY(segment_delete) \
  APPLY(segment_num) \
  APPLY(segment_list) \
  APPLY(segment_ptr) \
  APPLY(write) \
  APPLY(read) \
  APPLY(write_list) \
  APPLY(read_list) \
  APPLY(notify) \
  APPLY(write_notify) \
  APPLY(write_list_notify) \
  APPLY(read_notify) \
  APPLY(read_list_notify) \
  APPLY(notify_waitsome) \
  APPLY(notify_reset) \
  APPLY(wait) \
  APPLY(queue_purge) \
  APPLY(queue_create) \
  APPLY(queue_delete) \
  APPLY(queue_size) \
  APPLY(queue_num) \
  APPLY(atomic_fetch_add) \
  APPLY(atomic_compare_swap) \
  APPLY(passive_send) \
  APPLY(passive_receive) \
  APPLY(passive_queue_purge) \
  APPLY(barrier) \
  APPLY(allreduce) \
  APPLY(allreduce_user) \
  APPLY(group_max) \
  APPLY(segment_max) \
  APPLY(queue_max) \
  APPLY(queue_size_max) \
  APPLY(notification_num) \
  APPLY(transfer_size_min) \
  APPLY(transfer_size_max) \
  APPLY(passive_transfer_size_min) \
  APPLY(passive_transfer_size_max) \
  APPLY(allreduce_buf_size) \
  APPLY(allreduce_elem_max) \
  APPLY(atomic_max) \
  APPLY(network_type) \
  APPLY(build_infrastructure) \
  APPLY(version) \
  APPLY(time_get) \
  APPLY(time_ticks) \
  APPLY(print_error) \
  APPLY(statistic_verbosity_level) \
  APPLY(statistic_counter_max) \
  APPLY(statistic_counter_info) \
  APPLY(statistic_counter_get) \
  APPLY(statistic_counter_reset) \
  APPLY(pcontrol) \
  APPLY(wait_remote) \
  APPLY(initialized) \
  APPLY(proc_ping) \
  APPLY(proc_local_rank) \
  APPLY(proc_local_num) \
  APPLY(segment_avail_local) \
  APPLY(segment_size) \
  APPLY(rw_list_elem_max) \
  APPLY(error_str) \
  APPLY(printf) \
  APPLY(printf_to) \
  APPLY(statistic_print_counters) \
  APPLY(cpu_frequency) \
  APPLY(numa_socket) \
  APPLY(set_socket_affinity) \
  APPLY(print_affinity_mask) \
  APPLY(delay)
// clang-format on

#define KEEL_GASPI_DECLARE(name) extern __typeof__(gaspi_##name) pgaspi_##name;
KEEL_GASPI_FUNCTIONS(KEEL_GASPI_DECLARE)
#undef KEEL_GASPI_DECLARE

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
