// After warm-up, the small-message path allocates nothing.
#include "support/allocator.hpp"
#include "support/scenario.hpp"

namespace keel::test {
namespace {

KEEL_SCENARIOS(Allocation, real_setups());

// Timing decides when a replay log is at its longest, so no warm-up can force that. The log's own
// test shows that it reuses its blocks.
constexpr std::size_t most_replay_blocks = 16;

// Sends one message and receives one. A role's helpers allocate, so a round must not use them.
using Round = std::function<void(Role&, ConstBytes, MutableBytes)>;

Script without_allocations(const Round& round) {
  return [round](Role& me) {
    ASSERT_GT(allocation_count(), 0U) << "nothing is being counted";
    me.barrier();
    const bool is_replayed = me.worker.info(me.peer)->transport != "shm";
    for (const std::size_t size : {std::size_t{0}, std::size_t{8}, kib}) {
      const ConstBytes data = me.payload(size, 1);
      const MutableBytes into = me.buffer(size);
      const auto count_in_rounds = [&](int rounds) {
        const std::size_t before = allocation_count();
        for (; rounds > 0 && !testing::Test::HasFailure(); --rounds) round(me, data, into);
        return allocation_count() - before;
      };
      // Timing decides whether a message is unexpected, whether two are queued at once and whether
      // a worker sleeps. So the warm-up forces each of these cases.
      for (int count = 0; count < 4; ++count) me.send(9, size);
      me.send(8, 0);
      me.receive(8, 0);
      for (int count = 0; count < 4; ++count) me.receive(9, size);
      me.barrier();
      me.pass(me.in(std::chrono::milliseconds(2)).at);
      me.idle_barrier();
      count_in_rounds(200);
      EXPECT_LE(count_in_rounds(2000), is_replayed ? most_replay_blocks : 0) << size << " bytes";
      EXPECT_TRUE(is_pattern(into, 1));
      me.barrier();
    }
  };
}

void expect_ok(Role& me, Request request) {
  EXPECT_EQ(me.worker.wait(request, wait_limit).status, Status::ok);
}

template <class Condition>
void wait_for(Role& me, Condition condition) {
  while (!condition()) ASSERT_EQ(me.worker.wait(wait_limit), Status::ok);
}

TEST_P(Allocation, NoneForExpectedMessages) {
  run_both(without_allocations([](Role& me, ConstBytes data, MutableBytes into) {
    const Request receive = me.worker.receive({.tag = 1}, into, me.in(wait_limit));
    expect_ok(me, me.worker.send(me.peer, 1, data, {.immediate = 5}));
    expect_ok(me, receive);
  }));
}

TEST_P(Allocation, NoneForScatterGatherLists) {
  run_both(without_allocations([](Role& me, ConstBytes data, MutableBytes into) {
    const std::array sent{data.first(data.size() / 2), data.subspan(data.size() / 2)};
    const std::array received{into.first(into.size() / 3), into.subspan(into.size() / 3)};
    const Request receive = me.worker.receive({.tag = 1}, MutableBuffers(received));
    expect_ok(me, me.worker.send(me.peer, 1, ConstBuffers(sent)));
    expect_ok(me, receive);
  }));
}

TEST_P(Allocation, NoneForUnexpectedMessages) {
  run_both(without_allocations([](Role& me, ConstBytes data, MutableBytes into) {
    expect_ok(me, me.worker.send(me.peer, 1, data));
    wait_for(me, [&] { return me.worker.probe({.tag = 1})->has_value(); });
    expect_ok(me, me.worker.receive({.tag = 1, .source = me.peer}, into));
  }));
}

TEST_P(Allocation, NoneForCompletionHandlers) {
  run_both(without_allocations([](Role& me, ConstBytes data, MutableBytes into) {
    int calls = 0;
    const auto count = [&calls](const Completion&) { ++calls; };
    me.worker.on_complete(me.worker.receive({.tag = 1}, into), count);
    me.worker.on_complete(me.worker.send(me.peer, 1, data), count);
    wait_for(me, [&] { return calls == 2; });
  }));
}

TEST_P(Allocation, NoneForActiveMessages) {
  run_both([](Role& me) {
    std::size_t sent = 0;
    std::size_t arrived = 0;
    Bytes last(kib);
    me.worker.on_active(1, [&](const ActiveMessage& active) {
      std::copy(active.payload.begin(), active.payload.end(), last.begin());
      ++arrived;
    });
    without_allocations([&](Role&, ConstBytes data, MutableBytes into) {
      expect_ok(me, me.worker.send_active(me.peer, 1, {&sent, sizeof(sent)}, data));
      ++sent;
      wait_for(me, [&] { return arrived >= sent; });
      std::copy_n(last.begin(), into.size(), into.begin());
    })(me);
  });
}

}  // namespace
}  // namespace keel::test
