// GPI-2's team of threads, for the programs that use it.
#ifndef KEEL_GASPI_THREADS_H
#define KEEL_GASPI_THREADS_H

#include "GASPI.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/// Makes a team of one thread for each CPU that the process may use.
gaspi_return_t gaspi_threads_init(gaspi_int* count);
gaspi_return_t gaspi_threads_init_user(unsigned int count);
/// Ends the team at once. The threads of `gaspi_threads_run` go on, and any that are still waiting
/// for others in a barrier of the team return from it.
gaspi_return_t gaspi_threads_term(void);
gaspi_return_t gaspi_threads_run(void* (*function)(void*), void* argument);
/// Gives the calling thread the next number in the team.
gaspi_return_t gaspi_threads_register(gaspi_int* number);
gaspi_return_t gaspi_threads_get_tid(gaspi_int* number);
gaspi_return_t gaspi_threads_get_total(gaspi_int* count);
gaspi_return_t gaspi_threads_get_num_cores(gaspi_int* count);
/// A barrier of the team.
void gaspi_threads_sync(void);
/// A barrier of the teams of a group's members. After `GASPI_TIMEOUT` a thread still counts as
/// arrived, and its next call continues.
gaspi_return_t gaspi_threads_sync_all(gaspi_group_t group, gaspi_timeout_t timeout);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
