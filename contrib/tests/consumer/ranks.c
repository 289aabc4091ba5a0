// A GASPI program in C: the ranks count themselves, and rank 0 prints the sum.
#include <GASPI.h>
#include <stdio.h>

int main(void) {
  const gaspi_timeout_t patience_ms = 60000;
  gaspi_rank_t rank = 0;
  int one = 1;
  int sum = 0;
  if (gaspi_proc_init(patience_ms) != GASPI_SUCCESS || gaspi_proc_rank(&rank) != GASPI_SUCCESS ||
      gaspi_allreduce(&one, &sum, 1, GASPI_OP_SUM, GASPI_TYPE_INT, GASPI_GROUP_ALL, patience_ms) !=
          GASPI_SUCCESS) {
    return 1;
  }
  if (rank == 0) printf("ranks: %d\n", sum);
  return gaspi_proc_term(patience_ms) == GASPI_SUCCESS ? 0 : 1;
}
