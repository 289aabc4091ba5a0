// The adapter on simulated workers: virtual time, seeds, crashes and restarts.
#include <keel/sim.hpp>

#include <vector>

#include "asio/rig.hpp"

// The example's coroutines run here as they are. Its `main` is never called.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wreturn-type"
// NOLINTNEXTLINE(readability-identifier-naming)
#define main rpc_server_main
// NOLINTNEXTLINE(bugprone-suspicious-include)
#include "../../examples/rpc_server.cpp"
#undef main
#pragma GCC diagnostic pop

namespace keel::test {
namespace {

struct CallHistory {
  std::vector<TimePoint> answered_at;
  int failures = 0;

  bool operator==(const CallHistory&) const = default;
};

// Makes a call each minute, and after a failure connects again.
asio::awaitable<void> call_five_times(AsyncWorker& worker, CallHistory& history) {
  const std::string request = "hello";
  Endpoint server = Endpoint::none;
  while (history.answered_at.size() < 5 && history.failures < 10) {
    try {
      if (server == Endpoint::none)
        server = (co_await worker.async_connect("server:7000", {}, use_awaitable)).endpoint;
      co_await worker.async_send(server, 1, request, {}, use_awaitable);
      std::string reply(100, '\0');
      const Match answer{.tag = 1, .source = server};
      co_await worker.async_receive(answer, reply, {}, use_awaitable);
      EXPECT_TRUE(reply.starts_with("HELLO"));
      history.answered_at.push_back(worker->now());
    } catch (const boost::system::system_error&) {
      ++history.failures;
      worker.async_close(std::exchange(server, {}), {.force = true}, asio::detached);
    }
    co_await worker.async_sleep(1min, use_awaitable);
  }
}

// The server crashes at the third call, and its successor starts half a minute later.
CallHistory call_across_a_crash(std::uint64_t seed) {
  sim::World world(seed, {.settings = {{"log_level", "off"}}});
  Worker& client = world.add_worker("client");
  Worker& server = world.add_worker("server");
  const auto server_main = [&] {
    asio::io_context io;
    AsyncWorker worker(io, server);
    asio::co_spawn(io, accept_clients(worker, worker.listen(":7000").value()), asio::detached);
    io.run();
    ADD_FAILURE() << "only a crash ends the server";
  };
  const auto restart = [&] {
    world.restart(server);
    world.spawn(server, server_main);
  };
  world.spawn(server, server_main);
  world.add_rule(server, {.when = sim::When::before_receive,
                          .packet = "eager_tag",
                          .nth = 3,
                          .fault = sim::Fault::crash,
                          .then = [&] { world.after(30s, restart); }});
  CallHistory history;
  world.spawn(client, [&] {
    asio::io_context io;
    AsyncWorker worker(io, client);
    asio::co_spawn(io, call_five_times(worker, history), asio::detached);
    io.run();
  });
  world.run_for(1h);
  return history;
}

TEST(SimulatedAsio, CoroutinesOutliveACrashAndRepeatBySeed) {
  CallHistory before;
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    const CallHistory history = call_across_a_crash(seed);
    ASSERT_EQ(history.answered_at.size(), 5U) << seed;
    EXPECT_EQ(history.failures, 1) << seed;
    EXPECT_GE(history.answered_at.back() - history.answered_at.front(), 5min) << seed;
    EXPECT_TRUE(history == call_across_a_crash(seed)) << seed;
    EXPECT_FALSE(history == std::exchange(before, history)) << seed;
  }
}

TEST(SimulatedAsio, TimePassesOnlyWhenNoHandlerIsReadyAndRunEndsWithTheWorld) {
  sim::World world(1);
  Worker& simulated = world.add_worker("one");
  asio::io_context io, other;
  AsyncWorker worker(io, simulated);
  EXPECT_THROW(AsyncWorker(other, simulated), Exception);
  EXPECT_THROW(AsyncWorker(io, world.add_worker("two")), Exception);
  Worker real = Context::create().value().create_worker().value();
  EXPECT_THROW(AsyncWorker(other, real), Exception);

  const TimePoint start = world.now();
  Outcome slept, never_sent;
  worker.async_sleep(1h, slept.handler());
  worker.async_receive({}, {}, {}, never_sent.handler());
  int rounds = 0;
  std::function<void()> again = [&] {
    EXPECT_LT(world.now() - start, 1ms);
    if (++rounds < 10) asio::post(io, again);
  };
  asio::post(io, again);
  io.run();
  EXPECT_EQ(rounds, 10);
  EXPECT_EQ(slept.value.status, Status::ok);
  EXPECT_EQ(std::chrono::floor<std::chrono::seconds>(world.now() - start), 1h);
  EXPECT_EQ(never_sent.calls, 0);
}

TEST(SimulatedAsio, AnActionOfTheWorldCancelsWhatATaskWaitsFor) {
  sim::World world(1);
  Worker& simulated = world.add_worker("one");
  Outcome slept;
  world.spawn(simulated, [&] {
    asio::io_context io;
    AsyncWorker worker(io, simulated);
    worker.async_sleep(1h, slept.handler());
    world.after(1s, [&] { worker.cancel(); });
    io.run();
  });
  const TimePoint start = world.now();
  EXPECT_TRUE(world.run());
  EXPECT_EQ(slept.value.status, Status::cancelled);
  EXPECT_LT(world.now() - start, 2s);
}

// In a world, a test can wait until the sender has come to rest.
TEST(SimulatedAsio, AFullQueuePausesItsSenderAndLosesNothing) {
  constexpr std::uint64_t count = 1200;
  const std::string text(16 << 10, 'x');
  for (const auto& [backlog, backlog_bytes] : {std::pair(10UL, SIZE_MAX), {SIZE_MAX, 100'000UL}}) {
    sim::World world(1, {.network = {.eager_limit_bytes = text.size()}});
    Worker& sender = world.add_worker("sender");
    asio::io_context io;
    AsyncWorker worker(io, world.add_worker("receiver"));
    ASSERT_EQ(worker.queue_active(3, backlog, backlog_bytes), Status::ok);
    const Endpoint endpoint = sender.connect(worker->address().value()).value();
    for (std::uint64_t number = 0; number < count; ++number)
      (void)sender.release(sender.send_active(endpoint, 3, {}, text, {.immediate = number}));
    Outcome served;
    worker.async_serve(served.handler());
    io.run();
    EXPECT_LT(worker->counter("messages").value(), count);

    std::uint64_t taken = 0;
    const Handler<KeptMessage> take = [&](error_code error, const KeptMessage& kept) {
      if (error || kept.message.immediate != taken) return;
      (void)worker->discard(kept.claim);
      if (++taken < count) worker.async_receive_active(3, take);
    };
    worker.async_receive_active(3, take);
    io.restart();
    io.run();
    EXPECT_EQ(taken, count);
  }
}

}  // namespace
}  // namespace keel::test
