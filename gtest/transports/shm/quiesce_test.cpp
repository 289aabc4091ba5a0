// How long an owner waits for a peer that has announced a step of a mapped store.
#include "transports/shm/quiesce.hpp"

#include <gtest/gtest.h>

#include <unistd.h>

#include <future>
#include <string>
#include <thread>
#include <vector>

#include "mem/store_gate.hpp"

namespace keel::detail::shm {
namespace {

using namespace std::chrono_literals;

class ShmQuiesce : public testing::Test {
 protected:
  ShmQuiesce() { peer.stores = 1; }

  void announce_step() { peer.step = StoreGate::step_increment | static_cast<unsigned>(gettid()); }
  std::chrono::nanoseconds time_quiesce() {
    const auto start = std::chrono::steady_clock::now();
    quiescer.quiesce();
    return std::chrono::steady_clock::now() - start;
  }

  Control peer{};
  Descriptor none;
  StoreQuiescer quiescer{none, none};
};

TEST_F(ShmQuiesce, AStepThatWasAsleepAtOneRevocationIsWaitedForAtTheNext) {
  quiescer.attach(peer, getpid(), LogLevel::off);
  std::promise<void> wake;
  std::atomic<bool> is_running = false;
  std::thread thread([&, woken = wake.get_future()] {
    announce_step();
    woken.wait();
    is_running = true;
    while (peer.step.load(std::memory_order_relaxed) != 0) continue;
  });
  while (peer.step == 0) std::this_thread::yield();
  quiescer.quiesce();
  wake.set_value();
  while (!is_running) std::this_thread::yield();
  // /proc shows that a thread is running only after two ticks of its CPU clock.
  EXPECT_GE(time_quiesce(), 15ms);
  peer.step = 0;
  thread.join();
}

TEST_F(ShmQuiesce, AThreadThatCannotBeSeenGetsASecondAndAWarning) {
  std::vector<std::string> lines;
  set_log_sink([&](LogLevel /*level*/, std::string_view line) { lines.emplace_back(line); });
  quiescer.attach(peer, 0, LogLevel::warning);
  announce_step();
  EXPECT_GE(time_quiesce(), 999ms);
  EXPECT_GE(time_quiesce(), 39ms);
  set_log_sink({});
  ASSERT_EQ(lines.size(), 1U);
  EXPECT_NE(lines[0].find("in the middle of a store"), std::string::npos);
}

}  // namespace
}  // namespace keel::detail::shm
