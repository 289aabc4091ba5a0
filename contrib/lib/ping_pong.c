// An MPI ping-pong between two ranks, for contrib/compare, which builds it with each MPI's compiler.
// Usage: ping_pong SIZE ITERATIONS CPU_OF_RANK_0 CPU_OF_RANK_1. Prints half a round trip, in µs.
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void play(int rank, char* buffers, int size, long iterations) {
  for (long turn = 0; turn < iterations; ++turn) {
    if (rank == 0) MPI_Send(buffers, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(buffers + size, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(buffers, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
  }
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (argc != 5 || rank > 1) MPI_Abort(MPI_COMM_WORLD, 2);
  const int size = atoi(argv[1]);
  const long iterations = atol(argv[2]);
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(atoi(argv[3 + rank]), &cpus);
  char* buffers = malloc(2 * (size_t)size);
  if (buffers == NULL || sched_setaffinity(0, sizeof cpus, &cpus) != 0) MPI_Abort(MPI_COMM_WORLD, 1);
  memset(buffers, 1, 2 * (size_t)size);

  play(rank, buffers, size, iterations / 10 + 1);
  const double start = MPI_Wtime();
  play(rank, buffers, size, iterations);
  if (rank == 0) printf("latency_us %.4f\n", (MPI_Wtime() - start) * 5e5 / (double)iterations);
  free(buffers);
  return MPI_Finalize();
}
