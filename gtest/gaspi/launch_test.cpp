// Launchers, their options, and the stencil example.
#include <csignal>

#include "gaspi/ranks.hpp"
#include "gaspi/script.hpp"

namespace keel::test {
namespace {

// Stands in for ssh: it drops the environment and the directory, and reaches no other host.
constexpr const char* two_hosts = R"(
  echo 'host=$1; shift; cd /; [ $host != down ] || exit 255
        env -i PATH="$PATH" HOST=$host sh -c "$*"' > remote
  export GASPI_RSH="sh $PWD/remote"
  printf 'far\nlocalhost\nfar\n' > hosts
)";

TEST_F(GaspiScript, TheStencilLosesRankZeroAndGetsTheSameAnswer) {
  const std::string answer = run(R"("$STENCIL")");
  ASSERT_EQ(count_in(answer, "checksum"), 1);
  EXPECT_EQ(run(R"("$RUN" -n 4 "$STENCIL")"), answer);
  for (const std::string transport : {"shm", "tcp"}) {
    const std::string output =
        run("KEEL_TRANSPORTS=" + transport + R"( "$RUN" -n 4 "$STENCIL" 0 130)", killed_status);
    EXPECT_EQ(count_in(output, "3 ranks go on from step 100\n"), 1) << output;
    EXPECT_EQ(count_in(output, answer), 1) << output;
  }
  EXPECT_EQ(run(std::string(two_hosts) + R"("$RUN" -m hosts "$STENCIL")"), answer);
}

TEST_F(GaspiScript, TheStencilGetsTheSameAnswerThroughResets) {
  const std::string output =
      run(R"("$SOURCE/gtest/support/with_resets.sh" "$RUN" -n 4 "$STENCIL" || [ $? = 77 ])");
  if (count_in(output, "This needs") > 0) GTEST_SKIP() << output;
  EXPECT_EQ(count_in(output, run(R"("$STENCIL")")), 1) << output;
}

TEST_F(GaspiScript, RanksGetTheirArgumentsAndInputAndGiveTheirStatus) {
  EXPECT_EQ(
      run(R"(echo in | "$RUN" -n 2 sh -c 'echo "$GASPI_RANK/$GASPI_NRANKS $0 $1 $(cat)."' -n 'a b' | sort)"),
      "0/2 -n a b in.\n1/2 -n a b .\n");
  EXPECT_EQ(run(R"("$RUN" -n 3 sh -c 'exit $((GASPI_RANK == 1 ? 7 : 0))')", 7),
            "gaspi_run: rank 1 exited with status 7\n");
  EXPECT_EQ(count_in(run(R"("$RUN" -n 1 ./missing)", 127), "cannot run ./missing"), 1);
  EXPECT_EQ(count_in(run(R"("$RUN" -n none true)", 2), "-n is 'none'"), 1);
  EXPECT_EQ(run(std::string(two_hosts) + R"sh(echo here > file; export MINE=x HOST=near
    "$RUN" -m hosts -x MINE sh -c 'echo "$GASPI_RANK $HOST $MINE $0 $(cat file)"' "it's" | sort)sh"),
            "0 far x it's here\n1 near x it's here\n2 far x it's here\n");
}

TEST_F(GaspiScript, AHostThatIsDownHangsNoRank) {
  const std::string output =
      run(std::string(two_hosts) + R"(echo down >> hosts; "$RUN" -m hosts "$STENCIL")", 255);
  EXPECT_EQ(count_in(output, "the remote shell to down exited with status 255"), 1) << output;
  EXPECT_EQ(count_in(output, "has lost rank 3"), 3) << output;
}

// Whatever was left would hold the output open, and `finish` would not return.
TEST_F(GaspiScript, SignalsReachEveryRankAndNothingIsLeftBehind) {
  const auto interrupt = [&](const std::string& command, int signal) {
    start(std::string(two_hosts) + R"(exec "$RUN" -m hosts sh -c ')" + command + "'");
    for (const char* rank : {"0", "1", "2"})
      EXPECT_TRUE(program->await_line(std::string("ready ") + rank));
    kill(program->pid(), signal);
    return program->finish();
  };
  EXPECT_EQ(
      interrupt(
          R"(trap "echo caught; exit 5" TERM; setsid sleep 200 & echo ready $GASPI_RANK; wait)",
          SIGTERM),
      5);
  EXPECT_EQ(count_in(program->output(), "caught"), 3);
  EXPECT_EQ(interrupt("(setsid sleep 900 &); sleep 900 & echo ready $GASPI_RANK; wait", SIGKILL),
            killed_status);
  // The ranks' parent is a second process of the launcher's.
  run(R"("$RUN" -n 1 sh -c 'setsid sleep 900 & kill -KILL $PPID; wait')", killed_status);
}

TEST_F(GaspiScript, ExportedVariablesReachEveryRankOrGetAMessage) {
  EXPECT_EQ(run(std::string(two_hosts) + R"sh(export OLD=old
    "$RUN" -m hosts -x NEW='a=b c' -x OLD=first --export OLD=last -x EMPTY= -x GASPI_MINE=1 \
      sh -c 'echo "$NEW,$OLD,${EMPTY-unset},$GASPI_MINE"' | uniq -c | tr -s ' ')sh"),
            " 3 a=b c,last,,1\n");
  EXPECT_EQ(run(R"("$RUN" -n 1 -x NOT_SET true)"),
            "gaspi_run: -x NOT_SET passes nothing, since that variable is not set\n");
  EXPECT_EQ(count_in(run(R"("$RUN" -n 1 -x =1 true)", 2), "must be NAME or NAME=VALUE"), 1);
  EXPECT_EQ(count_in(run(R"("$RUN" -n 1 -x GASPI_RANK=1 true)", 2), "cannot set GASPI_RANK"), 1);
}

TEST_F(GaspiScript, EachRankIsToldItsNumberOnItsHost) {
  EXPECT_EQ(run(std::string(two_hosts) + R"sh(printf '127.0.0.1\nother\nlocalhost\n' >> hosts
    GASPI_SOCKET=9 "$RUN" -m hosts sh -c 'echo $GASPI_RANK:$GASPI_SOCKET' | sort | xargs)sh"),
            "0:0 1:0 2:1 3:1 4:0 5:2\n");
}

TEST_F(GaspiScript, RanksMeetInASharedDirectoryWithOnlySlurmsVariables) {
  const std::string answer = run(R"("$STENCIL")");
  EXPECT_EQ(run(R"(mkdir shared
    export GASPI_SHARED_DIR=$PWD/shared SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2
    SLURM_PROCID=0 "$STENCIL" & SLURM_PROCID=1 "$STENCIL"; wait $!; rmdir shared)"),
            answer);
}

TEST_F(GaspiScript, ARankThatCannotFindTheOthersDoesNotRunAlone) {
  for (const std::string name : {"GASPI_NRANKS", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_SIZE"})
    EXPECT_EQ(count_in(run(name + R"(=2 "$STENCIL")", 1), "offers no way to find the other"), 1);
  EXPECT_EQ(count_in(run(R"(PMI_PORT=none "$STENCIL")", 1), "PMI_ID is ''"), 1);
  EXPECT_EQ(count_in(run(R"(PMI_PORT=none PMI_ID=0 "$STENCIL")", 1), "is not HOST:PORT"), 1);
}

TEST_F(GaspiScriptHeavy, RanksMeetUnderMpirunAlsoBesideMpi) {
  if (lacks("mpirun.openmpi") || lacks("mpicc.openmpi")) GTEST_SKIP() << "it needs Open MPI";
  write("both.c", R"(
    #include <GASPI.h>
    #include <mpi.h>
    #include <stdio.h>
    int main(void) {
      int rank, sum;
      gaspi_rank_t same;
      if (MPI_Init(0, 0) || MPI_Comm_rank(MPI_COMM_WORLD, &rank) || gaspi_proc_init(GASPI_BLOCK) ||
          gaspi_proc_rank(&same) || same != rank ||
          gaspi_allreduce(&rank, &sum, 1, GASPI_OP_SUM, GASPI_TYPE_INT, 0, GASPI_BLOCK) ||
          gaspi_proc_term(GASPI_BLOCK) || MPI_Barrier(MPI_COMM_WORLD)) return 1;
      printf("sum %d\n", sum);
      return MPI_Finalize();
    })");
  const std::string answer = run(R"("$STENCIL")");
  const std::string output = run(R"sh(
    mpicc.openmpi both.c -o both -I"$SOURCE/include/gaspi" "$LIBRARY" -Wl,-rpath,"$(dirname "$LIBRARY")"
    launch='mpirun.openmpi --allow-run-as-root --oversubscribe -H localhost -n 3 --mca oob_tcp_if_include lo'
    $launch "$STENCIL"
    $launch --mca pml ob1 --mca btl self,vader --mca mpi_yield_when_idle 1 ./both)sh");
  EXPECT_EQ(count_in(output, answer), 1) << output;
  EXPECT_EQ(count_in(output, "sum 3\n"), 3) << output;
}

}  // namespace
}  // namespace keel::test
