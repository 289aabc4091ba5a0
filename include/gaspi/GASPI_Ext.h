// What GPI-2 and Keel add to the GASPI standard.
#ifndef KEEL_GASPI_EXT_H
#define KEEL_GASPI_EXT_H

#include "GASPI.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/// Like `gaspi_wait`, and also waits until the queue's writes and notifications have landed. Only
/// Keel has it: test for `KEEL_GASPI`.
gaspi_return_t gaspi_wait_remote(gaspi_queue_id_t queue, gaspi_timeout_t timeout);
#define KEEL_GASPI 1

gaspi_return_t gaspi_initialized(gaspi_number_t* initialized);
/// Waits for an answer from `rank`. `GASPI_ERROR` means that it has died or left.
gaspi_return_t gaspi_proc_ping(gaspi_rank_t rank, gaspi_timeout_t timeout);
/// This rank's place among those of its host.
gaspi_return_t gaspi_proc_local_rank(gaspi_rank_t* rank);
gaspi_return_t gaspi_proc_local_num(gaspi_rank_t* count);

/// The lowest ID that no segment of this rank has.
gaspi_return_t gaspi_segment_avail_local(gaspi_segment_id_t* segment);
/// The size of a segment that `rank` has registered with this rank.
gaspi_return_t gaspi_segment_size(gaspi_segment_id_t segment, gaspi_rank_t rank,
                                  gaspi_size_t* size);
gaspi_return_t gaspi_rw_list_elem_max(gaspi_number_t* count);

/// Describes `code`, in a string that must not be changed or freed.
gaspi_string_t gaspi_error_str(gaspi_return_t code);
/// Prints on standard output, after this rank's number.
void gaspi_printf(const char* format, ...);
/// The same as `gaspi_printf`: the launcher gathers the output of all ranks in one place.
void gaspi_printf_to(gaspi_rank_t rank, const char* format, ...);
/// Prints statistics that are not zero.
void gaspi_statistic_print_counters(void);

/// The rate of `gaspi_time_ticks`.
gaspi_return_t gaspi_cpu_frequency(gaspi_float* megahertz);
/// The NUMA node that `gaspi_run -N` gave this rank.
gaspi_return_t gaspi_numa_socket(gaspi_uchar* node);
/// Keeps the calling thread on a NUMA node.
gaspi_return_t gaspi_set_socket_affinity(gaspi_uchar node);
void gaspi_print_affinity_mask(void);
/// Lets another thread run, in a loop that polls.
void gaspi_delay(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
