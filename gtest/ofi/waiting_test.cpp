// What ends a wait, what wakes an event loop, and when a poll yields the CPU.
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "ofi/rig.hpp"

namespace {
thread_local std::size_t yields = 0;
}

// The provider's calls come here too.
extern "C" [[gnu::visibility("default")]] int sched_yield() noexcept {
  ++yields;
  return static_cast<int>(syscall(SYS_sched_yield));
}

namespace keel::test {
namespace {

// Signals the calling thread again and again, until `wait` returns.
ssize_t wait_amid_signals(const std::function<ssize_t()>& wait) {
  struct sigaction action {};
  action.sa_handler = [](int /*number*/) {};
  must(sigaction(SIGUSR1, &action, nullptr));
  const std::jthread signaller([waiter = pthread_self()](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::yield()) pthread_kill(waiter, SIGUSR1);
  });
  return wait();
}

TEST(Ofi, ASignalEndsTheWaitOfAQueue) {
  Site site;
  const Node node = site.add_node();
  fi_cq_tagged_entry entry{};
  EXPECT_EQ(wait_amid_signals([&] { return fi_cq_sread(node.queue, &entry, 1, nullptr, -1); }),
            -FI_EAGAIN);
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  EXPECT_FALSE(sigismember(&blocked, SIGUSR1));

  fi_eq_attr attributes{};
  attributes.wait_obj = FI_WAIT_UNSPEC;
  fid_eq* events = nullptr;
  must(fi_eq_open(site.fabric, &attributes, &events, nullptr));
  std::uint32_t type = 0;
  EXPECT_EQ(wait_amid_signals([&] { return fi_eq_sread(events, &type, &entry, 1, -1, 0); }),
            -FI_EAGAIN);
  must(fi_close(&events->fid));
}

pollfd arm(const Site& site, const Node& node) {
  fid* handle = &node.queue->fid;
  while (fi_trywait(site.fabric, &handle, 1) != 0) EXPECT_TRUE(node.is_quiet());
  pollfd watched{-1, POLLIN, 0};
  must(fi_control(handle, FI_GETWAIT, &watched.fd));
  return watched;
}

TEST(Ofi, ReadingOneQueueWakesTheDescriptorOfAnotherOnlyIfThatIsReady) {
  Site site;
  const Node idle = site.add_node();
  const Node other = site.add_node();
  pollfd watched = arm(site, idle);
  EXPECT_TRUE(other.is_quiet());
  EXPECT_EQ(fi_cntr_read(other.counter), 0U);
  EXPECT_EQ(poll(&watched, 1, 0), 0);

  Site far;
  const Node sender = far.add_node();
  const fi_addr_t address = far.insert(idle.name());
  send_confirmed(sender, address, idle);
  must(receive_with(idle, 1, 0, nullptr));
  watched = arm(site, idle);
  EXPECT_TRUE(other.is_quiet());
  must(fi_tinject(sender.endpoint, nullptr, 0, address, 1));
  EXPECT_EQ(poll(&watched, 1, wait_limit_ms), 1);
  idle.succeed();

  watched = arm(site, idle);
  must(receive_with(idle, 2, FI_PEEK, nullptr));
  EXPECT_EQ(poll(&watched, 1, 0), 1);
}

TEST(Ofi, APollerThatIsConfinedToOneCoreYields) {
  std::jthread([] {
    cpu_set_t one_core;
    CPU_ZERO(&one_core);
    CPU_SET(sched_getcpu(), &one_core);
    must(sched_setaffinity(0, sizeof one_core, &one_core));
    Site site;
    const Node node = site.add_node();
    for (int turn = 0; turn < 1000; ++turn) EXPECT_TRUE(node.is_quiet());
    EXPECT_GE(yields, 10U);
  });
}

}  // namespace
}  // namespace keel::test
