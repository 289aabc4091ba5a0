// How the adapter shares an io_context: sleeping, fairness, executors, threads and lifetimes.
#include "asio/rig.hpp"

#include <atomic>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/use_future.hpp>
#include <thread>

namespace keel::test {
namespace {

TEST_P(Asio, AnIdleWorkerSleepsAndAMessageWakesIt) {
  Outcome got;
  server->async_receive({}, {}, {}, got.handler());
  io->restart();
  int turns = 0;
  while (turns < 1000 && io->poll_one() != 0) ++turns;
  EXPECT_LT(turns, 1000);
  EXPECT_FALSE(io->stopped());
  client->async_send(to_server, 0, {}, {}, ignore);
  run();
  EXPECT_EQ(got.calls, 1);
}

TEST_P(Asio, AWorkerThatIsNeverIdleLetsOtherHandlersRun) {
  int rounds = 0;
  CompletionHandler again = [&](const Completion&) {
    ++rounds;
    (void)(*server)->on_complete(Request(Status::ok), again);
  };
  again({});
  server->async_serve(ignore);
  run_until([&] { return rounds > 10; });
  const int before = rounds;
  bool ran = false;
  asio::post(*io, [&] { ran = true; });
  run_until([&] { return ran; });
  EXPECT_LE(rounds - before, 2);
  server.reset();
}

TEST_P(Asio, AHandlerRunsOnItsOwnExecutorAndKeepsThatAlive) {
  asio::io_context other;
  Outcome got;
  server->async_receive({}, {}, {}, asio::bind_executor(other, got.handler()));
  other.poll();
  EXPECT_FALSE(other.stopped());
  client->async_send(to_server, 0, {}, {}, ignore);
  run();
  EXPECT_EQ(got.calls, 0);
  other.run();
  EXPECT_EQ(got.calls, 1);
}

TEST_P(Asio, FuturesWorkWhileSeveralThreadsRunTheContext) {
  io->restart();
  auto work = asio::make_work_guard(*io);
  std::thread one([&] { io->run(); }), two([&] { io->run(); });
  for (std::uint64_t number = 0; number < 200; ++number) {
    std::uint64_t buffer = 0;
    auto got = server->async_receive({.tag = number}, {&buffer, 8}, {}, asio::use_future);
    client->async_send(to_server, number, {&number, 8}, {.synchronous = true}, asio::use_future)
        .get();
    EXPECT_EQ(got.get().message.tag, number);
    EXPECT_EQ(buffer, number);
  }
  auto never = server->async_receive({}, {}, {}, asio::use_future);
  server.reset();
  EXPECT_THROW(never.get(), boost::system::system_error);
  work.reset();
  one.join();
  two.join();
}

TEST_P(Asio, WhatAWorkersOwnHandlerThrowsLeavesRunAndTheLoopGoesOn) {
  (void)(*server)->on_active(1, [](const ActiveMessage&) { throw std::logic_error("mine"); });
  Outcome got;
  server->async_receive({}, {}, {}, got.handler());
  client->async_send_active(to_server, 1, {}, {}, {}, ignore);
  EXPECT_THROW(run(), std::logic_error);
  client->async_send(to_server, 0, {}, {}, ignore);
  run();
  EXPECT_EQ(got.calls, 1);
}

TEST_P(Asio, DestroyingTheAdapterAbortsWhatIsPending) {
  Outcome got;
  Outcome<Accepted> accepted;
  Outcome<EndpointInfo> connected;
  server->async_receive({}, {}, {}, got.handler());
  server->async_accept(listener, accepted.handler());
  io->restart();
  io->poll();
  server->async_connect(where, {}, connected.handler());
  server.reset();
  EXPECT_EQ(got.calls, 0);
  run();
  EXPECT_EQ(got.error, asio::error::operation_aborted);
  EXPECT_EQ(got.value.status, Status::aborted);
  EXPECT_EQ(accepted.error, asio::error::operation_aborted);
  EXPECT_EQ(connected.error, asio::error::operation_aborted);
}

TEST_P(Asio, AWorkersOwnHandlerMayDestroyTheAdapter) {
  (void)(*server)->on_active(1, [&](const ActiveMessage&) { server.reset(); });
  Outcome got;
  server->async_receive({}, {}, {}, got.handler());
  client->async_send_active(to_server, 1, {}, {}, {}, ignore);
  run();
  EXPECT_EQ(got.error, asio::error::operation_aborted);
}

TEST_P(Asio, DestroyingTheContextFreesHandlersUnrunEvenOneThatOwnsItsAdapter) {
  auto owned = std::make_shared<AsyncWorker>(io->get_executor(), context);
  const std::weak_ptr<AsyncWorker> watched = owned;
  owned->async_receive({}, {}, {}, Handler<Completion>([owned](error_code, const Completion&) {
                         ADD_FAILURE() << "it ran";
                       }));
  owned.reset();
  Outcome got;
  server->async_receive({}, {}, {}, got.handler());
  io->restart();
  io->poll();
  io.reset();
  EXPECT_TRUE(watched.expired());
  server->async_receive({}, {}, {}, got.handler());
  server->cancel();
  EXPECT_EQ(got.calls, 0);
  EXPECT_EQ((*server)->address().status(), Status::invalid_argument);
}

}  // namespace
}  // namespace keel::test
