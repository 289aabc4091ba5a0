// A signal handler ends the wait of an interruptible worker, in whatever state the wait is.
#include <pthread.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "support/scenario.hpp"

namespace keel::test {
namespace {

class Interrupts : public testing::Test {
 protected:
  Interrupts() {
    struct sigaction action {};
    action.sa_handler = [](int) {};
    action.sa_flags = SA_RESTART;
    sigaction(SIGUSR1, &action, &earlier_);
  }
  ~Interrupts() override { sigaction(SIGUSR1, &earlier_, nullptr); }

  /// Another thread signals this one until `wait` returns.
  static auto under_signals(const auto& wait) {
    const std::jthread signaller([waiter = pthread_self()](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::yield()) pthread_kill(waiter, SIGUSR1);
    });
    return wait();
  }
  /// A single signal comes while the wait is in neither `ppoll` nor any other system call.
  static Status wait_with_one_signal(Worker& worker, Duration timeout = wait_limit) {
    int checks = 0;
    return worker.wait_until([&] { return ++checks == 2 && raise(SIGUSR1) != 0; }, timeout);
  }

 private:
  struct sigaction earlier_ {};
};

TEST_F(Interrupts, EachKindOfWaitEndsAndItsRequestGoesOn) {
  Worker worker = make_worker({{"spin_time", "0s"}}, {.interruptible = true});
  const Request request = worker.receive({}, {});
  const Completion waited = under_signals([&] { return worker.wait(request, wait_limit); });
  EXPECT_EQ(waited.status, Status::pending);
  EXPECT_EQ(waited.cause, Status::interrupted);
  EXPECT_EQ(under_signals([&] { return worker.wait(wait_limit); }), Status::interrupted);
  std::array<QueuedCompletion, 1> room{};
  EXPECT_EQ(under_signals([&] { return worker.wait_completions(room, wait_limit).status(); }),
            Status::interrupted);

  const Endpoint self = worker.connect(worker.address().value()).value();
  EXPECT_EQ(worker.release(worker.send(self, 0, {})), Status::ok);
  EXPECT_EQ(worker.wait(request, wait_limit).status, Status::ok);
  const Deadline soon{worker.now() + std::chrono::milliseconds(2)};
  EXPECT_EQ(worker.wait(worker.receive({}, {}, soon), wait_limit).status, Status::timed_out);
}

TEST_F(Interrupts, NoSignalIsMissedBeforeTheSleepOrWhileTheWaitSpins) {
  for (const char* spin_time : {"0s", "1s"}) {
    Worker worker = make_worker({{"spin_time", spin_time}}, {.interruptible = true});
    EXPECT_EQ(wait_with_one_signal(worker), Status::interrupted) << spin_time;
  }
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  EXPECT_EQ(sigismember(&blocked, SIGUSR1), 0);

  Worker ordinary = make_worker();
  EXPECT_EQ(wait_with_one_signal(ordinary, std::chrono::milliseconds(5)), Status::timed_out);
}

TEST_F(Interrupts, OnlyTheSignalledOneOfTwoWaitersReturns) {
  Worker worker = make_worker({{"spin_time", "0s"}}, {.thread_safe = true, .interruptible = true});
  std::atomic<bool> is_waiting = false;
  std::atomic<bool> may_end = false;
  const std::jthread first([&] {
    const auto has_ended = [&] { return is_waiting = true, may_end.load(); };
    EXPECT_EQ(worker.wait_until(has_ended, wait_limit), Status::ok);
  });
  const TimePoint limit = worker.now() + wait_limit;
  while (!is_waiting && worker.now() < limit) std::this_thread::yield();
  EXPECT_EQ(wait_with_one_signal(worker), Status::interrupted);
  may_end = true;
  worker.wake();
}

}  // namespace
}  // namespace keel::test
