// The rules for a dead path, on made-up samples. These include kernels whose probes back off.
#include "transports/tcp/liveness.hpp"

#include <gtest/gtest.h>

#include <functional>

namespace keel::detail::tcp {
namespace {

using namespace std::chrono_literals;

// Samples a socket on each tick, under the default `peer_timeout`.
class TcpLiveness : public testing::Test {
 protected:
  static constexpr Duration timeout = 10s;
  static constexpr Duration never = Duration::max();

  // Returns how long it took until the path was dead.
  Duration run(
      Duration limit, const std::function<void()>& each_tick = [] {}) {
    for (Duration passed = timing.check; passed <= limit; passed += timing.check) {
      now += timing.check;
      socket.since_heard += timing.check;
      ++ticks;
      each_tick();
      verdict = liveness.judge(socket, now, timing);
      if (verdict == PathState::silent || verdict == PathState::black_hole) return passed;
    }
    return never;
  }
  void hear_ack() {
    ++socket.segments_in;
    socket.since_heard = {};
    socket.probes = 0;
  }
  void hear_keepalive_every(int period_ticks) {
    if (ticks % period_ticks == 0) ++socket.segments_in;
  }

  const Timing timing{timeout};
  Liveness liveness;
  SocketState socket{.has_undelivered = true, .bytes_acked = 1};
  TimePoint now = TimePoint(1h);
  int ticks = 0;
  PathState verdict = PathState::alive;
};

TEST_F(TcpLiveness, AcknowledgementsThatMakeNoProgressProveNothing) {
  EXPECT_LE(run(1min, [&] { hear_ack(); }), timeout);
  EXPECT_EQ(verdict, PathState::black_hole);
}

TEST_F(TcpLiveness, SilenceBeforeASendCountsTowardsTheTimeout) {
  socket.since_heard = 7s;
  socket.timeouts = 1;
  EXPECT_LE(run(1min), timeout - 7s);
}

TEST_F(TcpLiveness, ASlowLinkIsAliveWhileAnyByteIsAcknowledged) {
  EXPECT_EQ(run(1h,
                [&] {
                  if (ticks % 10 == 0) hear_ack(), ++socket.bytes_acked;
                }),
            never);
}

TEST_F(TcpLiveness, AnAcknowledgementMayQueueBehindThePeersStream) {
  socket.inbound_round_trip = 8s;
  EXPECT_EQ(run(15s, [&] { hear_ack(), ++socket.bytes_received; }), never);
}

TEST_F(TcpLiveness, AZeroWindowWithRareProbesSurvivesTheLossOfOne) {
  socket.is_window_closed = true;
  for (int round = 0; round < 10; ++round) {
    ASSERT_EQ(run(2min), never);
    socket.probes = 1;
    ASSERT_EQ(run(2min), never);
    hear_ack();
  }
  ASSERT_EQ(run(2min), never);
  socket.probes = 2;
  EXPECT_EQ(run(1min), timing.check);
}

TEST_F(TcpLiveness, ThePeersKeepalivesStandInForRareProbes) {
  socket.is_window_closed = true;
  ASSERT_EQ(run(5min, [&] { hear_keepalive_every(4); }), never);
  EXPECT_LE(run(1min), timeout);
}

TEST_F(TcpLiveness, APeerWithALongerTimeoutIsHeldToItsOwnKeepalives) {
  socket.is_window_closed = true;
  EXPECT_EQ(run(1h, [&] { hear_keepalive_every(32); }), never);
}

TEST_F(TcpLiveness, TheRestOfAPeriodAfterAnAbsenceIsNoPeriod) {
  socket.has_undelivered = false;
  ASSERT_EQ(run(timing.check), never);
  socket.has_undelivered = socket.is_window_closed = true;
  now += 28 * timing.check;
  ticks += 28;
  EXPECT_EQ(run(1h, [&] { hear_keepalive_every(32); }), never);
}

TEST_F(TcpLiveness, AKeepaliveThatIsSeenLateOrRepeatedEarlyShortensNoPeriod) {
  socket.is_window_closed = true;
  const auto survives = [&](int count) {
    return run(count * timing.check, [&] { hear_keepalive_every(32); }) == never;
  };
  ASSERT_TRUE(survives(95));
  now += 28 * timing.check;
  socket.since_heard += 28 * timing.check;
  ticks += 28;
  ++socket.segments_in;
  ASSERT_TRUE(survives(72));
  ++socket.segments_in;
  EXPECT_TRUE(survives(1000));
}

TEST_F(TcpLiveness, DataBehindAGapIsNewAndItsQueueDelaysOurAcknowledgements) {
  socket.inbound_round_trip = 8s;
  const auto hear_data_now_and_then = [&] {
    if (ticks % 3 != 1) return;
    hear_ack();
    ++socket.data_segments_in;
    ++socket.out_of_order_in;
  };
  socket.has_undelivered = false;
  ASSERT_EQ(run(4 * timing.check, hear_data_now_and_then), never);
  EXPECT_EQ(verdict, PathState::alive);
  socket.has_undelivered = true;
  EXPECT_EQ(run(12s, hear_data_now_and_then), never);
  EXPECT_LE(run(1min), timeout);
}

TEST_F(TcpLiveness, AWindowThatOpensStartsTheClockAnew) {
  socket.is_window_closed = true;
  ASSERT_EQ(run(5min), never);
  socket.is_window_closed = false;
  hear_ack();
  EXPECT_EQ(run(timeout / 2), never);
}

TEST_F(TcpLiveness, RepeatedDataCastsDoubtOnAnIdleConnection) {
  socket.has_undelivered = false;
  ASSERT_EQ(run(1s, [&] { ++socket.data_segments_in, ++socket.bytes_received; }), never);
  EXPECT_EQ(verdict, PathState::alive);
  ASSERT_EQ(run(1s, [&] { ++socket.data_segments_in; }), never);
  EXPECT_EQ(verdict, PathState::doubtful);
}

}  // namespace
}  // namespace keel::detail::tcp
