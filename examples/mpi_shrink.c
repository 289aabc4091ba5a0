// An MPI job that loses a rank, shrinks its communicator, and finishes with the right answer. It
// needs Open MPI 5.0.11 in its fault-tolerant mode; docs/libfabric.md has the command line.
//
// Usage: mpi_shrink [VICTIM [MICROSECONDS]]. That rank is killed so long after its first step.
#include <mpi.h>
// After mpi.h, which it needs.
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { steps = 200, cells = 50000, shards = 12 };

static void die_after(long microseconds) {
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
  const struct itimerspec when = {
      .it_value = {microseconds / 1000000, microseconds % 1000000 * 1000 + 1}};
  timer_t timer;
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) == 0) timer_settime(timer, 0, &when, NULL);
}

// The ranks that are there share the shards, so the sum does not depend on how many they are.
static int run_step(MPI_Comm comm, int step, long* sums) {
  static long own[cells];
  int rank, size;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  long part = 0;
  for (int shard = rank; shard < shards; shard += size) part += step + shard;
  for (int cell = 0; cell < cells; ++cell) own[cell] = part;
  return MPI_Allreduce(own, sums, cells, MPI_LONG, MPI_SUM, comm);
}

// A failure may show on some ranks only. The revoke frees the others, and the agreement makes all
// take the same way.
static int has_everybody_succeeded(MPI_Comm comm, int result) {
  int is_ok = result == MPI_SUCCESS;
  if (!is_ok) MPIX_Comm_revoke(comm);
  return MPIX_Comm_agree(comm, &is_ok) == MPI_SUCCESS && is_ok;
}

int main(int argc, char** argv) {
  static long sums[cells];
  MPI_Init(&argc, &argv);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm comm;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  int rank, size;
  MPI_Comm_rank(comm, &rank);
  const int victim = argc > 1 ? atoi(argv[1]) : 0;

  long total = 0;
  for (int step = 0; step < steps;) {
    if (!has_everybody_succeeded(comm, run_step(comm, step, sums))) {
      MPI_Comm survivors;
      if (MPIX_Comm_shrink(comm, &survivors) != MPI_SUCCESS) return 1;
      comm = survivors;
      continue;
    }
    total += sums[0] + sums[cells - 1];
    if (rank == victim && step == 0) die_after(argc > 2 ? atol(argv[2]) : 10000);
    if (rank == victim && step == steps / 2) raise(SIGKILL);  // if the timer is late
    ++step;
  }

  const long expected = (long)steps * shards * (steps + shards - 2);
  MPI_Comm_size(comm, &size);
  printf("rank %d has finished among %d, with the %s total\n", rank, size,
         total == expected ? "right" : "WRONG");
  fflush(stdout);
  MPI_Finalize();
  return total != expected;
}
