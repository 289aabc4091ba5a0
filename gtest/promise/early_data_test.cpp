// Messages that are sent before the handshake has ended arrive exactly once and in order, on
// whichever connection the endpoint ends up.
#include <random>

#include "promise/workers.hpp"
#include "support/payload.hpp"

namespace keel::test {
namespace {

class EarlyMessages : public Workers {
 protected:
  struct Side {
    Worker& worker;
    Peer peer = Peer::none;
    Tag sent = 0;
    std::vector<Request> sends{};
  };

  std::array<Side, 2> add_pair(const Settings& second_settings = {}) {
    std::array<Side, 2> sides{{{add_worker()}, {add_worker(second_settings)}}};
    sides[0].peer = *sides[0].worker.insert(*sides[1].worker.address());
    sides[1].peer = *sides[1].worker.insert(*sides[0].worker.address());
    return sides;
  }
  Request send_next(Side& side, std::size_t size_bytes = 8) {
    return side.sends.emplace_back(side.worker.send(side.peer, side.sent++, buffer(size_bytes)));
  }
  void expect_all_in_order(Side& receiver, const Side& sender) {
    Bytes& room = buffer(large_bytes);
    for (Tag tag = 0; tag < sender.sent; ++tag) {
      const Completion next = finish(receiver.worker, receiver.worker.receive({.mask = 0}, room));
      ASSERT_EQ(next.status, Status::ok);
      ASSERT_EQ(next.message.tag, tag);
    }
  }
  void expect_nothing_more(std::array<Side, 2>& sides) {
    idle = {};
    for (Side& side : sides) {
      for (const Request send : side.sends) EXPECT_EQ(status(side.worker, send), Status::ok);
      EXPECT_EQ(status(side.worker, side.worker.flush({}, {}, {FlushMessages::arrived})),
                Status::ok);
    }
    for (Side& side : sides) {
      EXPECT_EQ(count(side.worker, "messages"), 0U);
      EXPECT_EQ(count(side.worker, "endpoints_failed"), 0U);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, EarlyMessages, testing::Values("shm,tcp"),
                         [](const auto& /*transport*/) { return "shm"; });

// Each pair has new incarnations, which decide whose connect wins.
TEST_P(EarlyMessages, CrossingConnectsDeliverEachOnceInAnyInterleaving) {
  for (std::uint32_t seed = 1; seed <= 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::minstd_rand random(seed);
    std::array<Side, 2> sides = add_pair();
    for (int step = 0; step < 24; ++step) {
      Side& side = sides.at(random() / 7 % 2);
      if (random() % 3 == 0) {
        side.worker.progress();
      } else {
        (void)send_next(side, random() % 4 == 0 ? 8 * kib : 8);
      }
    }
    expect_all_in_order(sides[0], sides[1]);
    expect_all_in_order(sides[1], sides[0]);
    expect_nothing_more(sides);
    workers.clear();
  }
}

TEST_P(EarlyMessages, TheyArriveAcrossACrossingConnectWhileTheirSenderIsIdle) {
  for (int round = 0; round < 16; ++round) {
    std::array<Side, 2> sides = add_pair();
    for (Side& side : sides) {
      for (int each = 0; each < 3; ++each) EXPECT_EQ(send_next(side).status(), Status::ok);
    }
    idle = {&sides[1].worker};
    expect_all_in_order(sides[0], sides[1]);
    idle = {&sides[0].worker};
    expect_all_in_order(sides[1], sides[0]);
    expect_nothing_more(sides);
    workers.clear();
  }
}

TEST_P(EarlyMessages, OneThatIsTooLargeOrTooManyWaitsAndIsNotOvertaken) {
  for (const std::size_t size_bytes : {8 * kib + 1, 8 * kib}) {
    std::array<Side, 2> sides = add_pair();
    const int early_count = size_bytes == 8 * kib ? 3 : 0;
    for (int each = 0; each < early_count; ++each)
      EXPECT_EQ(send_next(sides[0], size_bytes).status(), Status::ok);
    EXPECT_TRUE(send_next(sides[0], size_bytes).pending());
    EXPECT_TRUE(send_next(sides[0]).pending());
    expect_all_in_order(sides[1], sides[0]);
    expect_nothing_more(sides);
  }
}

TEST_P(EarlyMessages, APeerWithoutSharedMemoryGetsThemAfterTheHandshake) {
  std::array<Side, 2> sides = add_pair({{"transports", "tcp"}});
  for (int each = 0; each < 3; ++each) EXPECT_TRUE(send_next(sides[0]).pending());
  expect_all_in_order(sides[1], sides[0]);
  expect_nothing_more(sides);
  EXPECT_EQ(sides[0].worker.info(sides[0].peer)->transport, "tcp");
}

// Shared memory would otherwise have TCP for a rival, once its head start has passed.
TEST_P(EarlyMessages, APeerThatIsSlowToAnswerGetsEachOnce) {
  std::array<Side, 2> sides = add_pair();
  Worker& sender = sides[0].worker;
  for (int each = 0; each < 3; ++each) EXPECT_EQ(send_next(sides[0]).status(), Status::ok);
  const Deadline after_head_start{sender.now() + std::chrono::milliseconds(80)};
  EXPECT_EQ(sender.wait(sender.connected(sides[0].peer, after_head_start)).status,
            Status::timed_out);
  (void)send_next(sides[0]);
  expect_all_in_order(sides[1], sides[0]);
  expect_nothing_more(sides);
}

TEST_P(EarlyMessages, ACloseReportsThoseThatThePeerHasNeverTaken) {
  std::array<Side, 2> sides = add_pair();
  Worker& sender = sides[0].worker;
  EXPECT_EQ(send_next(sides[0]).status(), Status::ok);
  sides[1].worker = Worker();
  EXPECT_EQ(status(sender, sender.close(sides[0].peer)), Status::unreachable);
}

}  // namespace
}  // namespace keel::test
