// The completion queue, and the other ways to let go of a request.
#include <thread>

#include "support/scenario.hpp"

namespace keel::test {
namespace {

// One worker that talks to itself.
class CompletionQueue : public testing::Test {
 protected:
  using Outcomes = std::vector<std::pair<std::uint64_t, Status>>;

  CompletionQueue() { EXPECT_EQ(worker.wait(worker.connected(self)).status, Status::ok); }
  void TearDown() override { EXPECT_EQ(count("requests"), 0U); }

  Request queue(Request request, std::uint64_t user) {
    EXPECT_EQ(worker.queue_completion(request, user), Status::ok);
    return request;
  }
  Outcomes take(std::size_t most = 8) {
    Outcomes taken;
    const std::size_t taken_count = worker.take_completions(std::span(room).first(most));
    for (const QueuedCompletion& each : std::span(room).first(taken_count))
      taken.emplace_back(each.user, each.outcome.status);
    return taken;
  }
  Request receive(Tag tag) { return worker.receive({.tag = tag}, buffer); }
  std::uint64_t count(std::string_view name) { return worker.counter(name).value(); }

  Bytes data = pattern(8, 1);
  Bytes buffer = Bytes(8);
  std::array<QueuedCompletion, 8> room{};
  Worker worker = make_worker({}, {.thread_safe = true});
  Endpoint self = worker.connect(worker.address().value()).value();
};

TEST_F(CompletionQueue, GivesEachOutcomeOnceInTheOrderOfTheirEnds) {
  const Request matched = queue(receive(1), UINT64_MAX);
  const Request cancelled = queue(receive(2), 2);
  const Request expired = queue(receive(3), 3);
  EXPECT_EQ(worker.wait_completions(room, Duration::zero()).value(), 0U);
  EXPECT_EQ(worker.expire(expired), Status::ok);
  EXPECT_EQ(worker.cancel(cancelled), Status::ok);
  EXPECT_FALSE(queue(worker.send(self, 1, ConstBytes(data).first(5)), 0).pending());
  EXPECT_EQ(count("queued_completions"), 3U);
  EXPECT_EQ(take(2), (Outcomes{{3, Status::timed_out}, {2, Status::cancelled}}));
  EXPECT_EQ(take(), (Outcomes{{0, Status::ok}}));

  EXPECT_EQ(worker.wait_completions(room, wait_limit).value(), 1U);
  EXPECT_EQ(room[0].user, UINT64_MAX);
  EXPECT_EQ(room[0].outcome.message.length, 5U);
  EXPECT_EQ(take(), Outcomes());
  EXPECT_EQ(worker.queue_completion(matched, 1), Status::invalid_argument);
  EXPECT_EQ(worker.wait_completions({}).status(), Status::invalid_argument);

  // A close ends only after the handlers that are due.
  EXPECT_EQ(worker.on_complete(worker.send(self, 9, {}), [](const Completion&) {}), Status::ok);
  (void)queue(worker.close(self, {.force = true}), 4);
  EXPECT_EQ(take(), Outcomes());
  EXPECT_EQ(worker.wait_completions(room, wait_limit).value(), 1U);
  EXPECT_EQ(room[0].user, 4U);
}

TEST_F(CompletionQueue, ARequestIsReportedInOneWayUntilThatIsTakenBack) {
  for (const bool has_ended : {false, true}) {
    for (const bool is_released : {false, true}) {
      const Request request = receive(1);
      EXPECT_EQ(is_released ? worker.release(request) : worker.queue_completion(request, 1),
                Status::ok);
      if (has_ended) worker.expire(request);
      EXPECT_EQ(worker.test(request).status, Status::invalid_argument);
      EXPECT_EQ(worker.queue_completion(request, 2), Status::invalid_argument);
      EXPECT_EQ(worker.release(request), Status::invalid_argument);
      EXPECT_EQ(worker.on_complete(request, [](const Completion&) {}), Status::invalid_argument);
      EXPECT_EQ(worker.remove_handler(request), Status::ok);
      worker.expire(request);
      EXPECT_EQ(take(), Outcomes());
      EXPECT_EQ(worker.test(request).status, Status::timed_out);
    }
  }
  EXPECT_EQ(count("released_failures"), 0U);
}

TEST_F(CompletionQueue, AReleasedRequestGoesOnAndOnlyItsFailureIsCounted) {
  const std::array requests{receive(1), receive(2), receive(3)};
  for (const Request each : requests) EXPECT_EQ(worker.release(each), Status::ok);
  EXPECT_EQ(worker.release(worker.send(self, 1, data)), Status::ok);
  worker.cancel(requests[1]);
  worker.expire(requests[2]);
  const Request ended = receive(4);
  worker.expire(ended);
  EXPECT_EQ(worker.release(ended), Status::ok);
  EXPECT_EQ(worker.wait_until([&] { return count("requests") == 0; }, wait_limit), Status::ok);
  EXPECT_TRUE(is_pattern(buffer, 1));
  EXPECT_EQ(count("released_failures"), 2U);
  EXPECT_EQ(take(), Outcomes());
}

TEST_F(CompletionQueue, AnotherThreadsCancelEndsTheWait) {
  const Request request = queue(receive(1), 1);
  const std::jthread other([&] { worker.cancel(request); });
  EXPECT_EQ(worker.wait_completions(room, wait_limit).value(), 1U);
}

}  // namespace
}  // namespace keel::test
