// Launchers, machine files, and the stencil example.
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

TEST_F(GaspiScript, MachineFilesAreReadAsPeopleTypeThem) {
  using namespace std::string_literals;
  for (const std::string& text :
       {"a\na\nb\n"s, "a\r\na\r\nb"s, "a\ra\rb\r"s,
        "\xef\xbb\xbf# rack 1\n\n  a:2 \n\tb # spare\n\n"s, "a slots=2\nb\xc2\xa0\n"s,
        "\xff\xfe"
        "a\0:\0"
        "2\0\n\0b\0"s}) {
    write("hosts", text);
    EXPECT_EQ(run(R"("$RUN" -m hosts --list)"), "0 a\n1 a\n2 b\n");
  }
  EXPECT_EQ(run(R"("$RUN" -m hosts -n 2 --list)"), "0 a\n1 a\n");
  EXPECT_EQ(count_in(run(R"("$RUN" -m hosts -n 4 --list)", 2), "from 1 to 3"), 1);
  for (const std::string line : {"a b", "a,b", "a:0", "a:x", "a:99999", "-oOption"}) {
    write("hosts", "a\n" + line);
    EXPECT_EQ(count_in(run(R"("$RUN" -m hosts --list)", 2), "hosts:2: cannot read '" + line), 1);
  }
}

TEST_F(GaspiScript, RanksMeetInASharedDirectoryWithOnlySlurmsVariables) {
  const std::string answer = run(R"("$STENCIL")");
  EXPECT_EQ(run(R"(mkdir shared
    export GASPI_SHARED_DIR=$PWD/shared SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2
    SLURM_PROCID=0 "$STENCIL" & SLURM_PROCID=1 "$STENCIL"; wait $!; rmdir shared)"),
            answer);
  EXPECT_EQ(
      count_in(run(R"(GASPI_NRANKS=2 "$STENCIL")", 1), "offers no way to find the other ranks"), 1);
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
