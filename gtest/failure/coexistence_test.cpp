// Keel works in a process that has its own signal handlers, children and seccomp filter.
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>

#include "failure/process.hpp"
#include "failure/traffic.hpp"

namespace keel::test {
namespace {

using namespace std::chrono_literals;

KEEL_SCENARIOS(Coexistence, every_process_setup());

// Both roles call this. It runs mixed traffic until `is_enough` holds on both sides, and then
// closes gracefully.
void run_traffic(Role& me, const std::function<bool(int payloads)>& is_enough) {
  Traffic traffic(me.worker);
  int payloads = 0;
  traffic.on_payload = [&](Endpoint /*source*/) { ++payloads; };
  me.idle_barrier();
  traffic.start(me.peer);
  me.until([&] { return is_enough(payloads); });
  EXPECT_TRUE(me.disconnects.empty());
  me.barrier();
  me.idle_barrier();
  EXPECT_EQ(me.status(traffic.close(me.peer)), Status::ok);
  me.until([&] { return traffic.endpoint_count() == 0; });
}

std::atomic<int> signals_caught;

TEST_P(Coexistence, AStormOfSignalsDoesNoHarm) {
  const Script script = [](Role& me) {
    struct sigaction without_restart {};
    without_restart.sa_handler = [](int /*signal*/) { ++signals_caught; };
    must(sigaction(SIGUSR1, &without_restart, nullptr) == 0, "sigaction");
    signal_self(SIGUSR1, 100us, 100us);
    const std::string host_port = share_listener(me);
    for (int count = 0; count < 20 && me.rank == 1; ++count) {
      const Endpoint brief = me.worker.connect(host_port).value();
      EXPECT_EQ(me.status(me.worker.connected(brief)), Status::ok);
      EXPECT_EQ(me.status(me.worker.close(brief)), Status::ok);
    }
    connect_pair(me);
    me.until([&] { return me.disconnects.size() == (me.rank == 0 ? 20 : 0); });
    me.disconnects.clear();

    const TimePoint start = me.worker.now();
    EXPECT_EQ(me.status(me.worker.receive({.tag = 99}, {}, me.in(50ms))), Status::timed_out);
    EXPECT_GE(me.worker.now() - start, 50ms);
    run_traffic(me, [](int payloads) { return payloads > 1000 && signals_caught > 1000; });
  };
  run_unconnected({script, script});
}

void use_inherited_worker(Role& me, Request request) {
  Worker& worker = me.worker;
  EXPECT_EQ(worker.send(me.peer, 1, {}).status(), Status::invalid_argument);
  EXPECT_EQ(worker.receive({}, {}).status(), Status::invalid_argument);
  EXPECT_EQ(worker.close(me.peer, {.force = true}).status(), Status::invalid_argument);
  EXPECT_EQ(worker.cancel(request), Status::invalid_argument);
  EXPECT_EQ(worker.wait(request).status, Status::invalid_argument);
  EXPECT_EQ(worker.wait(), Status::invalid_argument);
  EXPECT_EQ(worker.progress(), 0U);
  EXPECT_TRUE(is_error(worker.address().error(), Status::invalid_argument, "fork"));
  worker = Worker();
}

TEST_P(Coexistence, ForkAndSystemDoNoHarmAndAChildCannotUseTheWorker) {
  run_both([](Role& me) {
    const Request unmatched = me.worker.receive({.tag = 99}, {});
    int children = 0;
    run_traffic(me, [&](int payloads) {
      if (payloads < 50 * children) return false;
      Child([&] { use_inherited_worker(me, unmatched); }).join();
      EXPECT_EQ(std::system("! ls -l /proc/self/fd/ | grep -E 'eventpoll|memfd|pidfd'"), 0);
      return ++children >= 5;
    });
  });
}

void forbid_cross_memory(int code) {
  std::array<sock_filter, 4> rules{{
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_process_vm_readv},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | static_cast<std::uint32_t>(code)},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
  }};
  const sock_fprog program{rules.size(), rules.data()};
  must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
       "seccomp");
}

TEST(Sandbox, CrossMemoryAttachRefusedBySeccompIsNoError) {
  const Script script = [](Role& me) {
    connect_pair(me);
    ASSERT_EQ(me.info().transport, "shm");
    if (me.rank == 0) forbid_cross_memory(ENOSYS);
    me.exchange_messages();
    if (me.rank == 1) forbid_cross_memory(EPERM);  // CMA has worked until now
    const std::uint64_t streamed_bytes = me.counter("bytes_streamed_in");
    me.exchange_messages();
    EXPECT_EQ(me.counter("bytes_streamed_in"), streamed_bytes + large_bytes);
  };
  const Settings settings{{"shm_cross_memory", "always"}};
  run_roles({{unchanged_process, settings, script}, {unchanged_process, settings, script}});
}

constexpr std::array hookable{"malloc", "free", "mmap", "munmap", "madvise", "brk"};

// Each signal's action and whether it is blocked, and the first instructions of `hookable`.
std::vector<std::string> describe_process() {
  std::vector<std::string> facts;
  sigset_t blocked{};
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction action {};
    if (sigaction(signal, nullptr, &action) != 0) continue;
    facts.push_back(
        testing::PrintToString(std::tuple(signal, reinterpret_cast<void*>(action.sa_handler),
                                          action.sa_flags, sigismember(&blocked, signal))));
  }
  for (const char* name : hookable) {
    facts.push_back(text_of({static_cast<const std::byte*>(dlsym(RTLD_DEFAULT, name)), 16}));
  }
  return facts;
}

void expect_own_threads_to_block_signals() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (!lines_of(task.path() / "comm").at(0).starts_with("keel")) continue;
    for (const std::string& line : lines_of(task.path() / "status")) {
      if (!line.starts_with("SigBlk:")) continue;
      const std::uint64_t mask = std::stoull(line.substr(line.find('\t')), nullptr, 16);
      for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGURG, SIGPROF}) {
        EXPECT_NE(mask >> (signal - 1) & 1U, 0U) << "signal " << signal;
      }
    }
  }
}

TEST_P(Coexistence, KeelTouchesNoSignalAndHooksNoAllocator) {
  const std::vector<std::string> before = describe_process();
  run(
      [&](Role& me) {
        me.exchange_messages();
        me.barrier();
        // Writing to a peer that has gone is what raises SIGPIPE.
        for (Status sent = Status::ok; sent == Status::ok;) sent = me.status(me.post_send(1, 8));
        EXPECT_EQ(describe_process(), before);
        expect_own_threads_to_block_signals();
      },
      [](Role& me) {
        me.exchange_messages();
        me.barrier();
        me.die();
      });
  // Keel is linked into this program, so if it defined one of these functions, that definition
  // would be found before the C library's.
  for (const char* name : hookable) {
    EXPECT_TRUE(is_sanitized || dlsym(RTLD_DEFAULT, name) == dlsym(RTLD_NEXT, name)) << name;
  }
}

}  // namespace
}  // namespace keel::test
