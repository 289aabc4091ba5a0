// Cancelling: all operations, one request, and through Asio's slots; and coroutines.
#include "asio/rig.hpp"

#include <array>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <cstdlib>
#if BOOST_ASIO_VERSION >= 102000
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/cancellation_signal.hpp>
#endif

namespace keel::test {
namespace {

using Ending = std::function<void(std::exception_ptr)>;

TEST_P(Asio, CancelWithdrawsEveryOperation) {
  Outcome got;
  Outcome<Accepted> accepted;
  Outcome<EndpointInfo> connected;
  server->async_receive({}, {}, {}, got.handler());
  server->async_accept(listener, accepted.handler());
  server->async_connect(where, {}, connected.handler());
  server->cancel();
  run();
  EXPECT_EQ(got.error, asio::error::operation_aborted);
  EXPECT_EQ(accepted.error, Status::cancelled);
  EXPECT_EQ(connected.error, Status::cancelled);
  EXPECT_EQ(connected.value.endpoint, Endpoint::none);
}

TEST_P(Asio, ACancelledConnectByAddressLeavesOnlyAnEndpointThatOthersAskedFor) {
  const Address address = (*server)->address().value();
  const std::uint64_t before = (*client)->counter("endpoints").value();
  Outcome<EndpointInfo> alone, joined;
  client->async_connect(address, {}, alone.handler());
  client->cancel();
  run();
  EXPECT_EQ(alone.error, asio::error::operation_aborted);
  EXPECT_EQ(alone.value.endpoint, Endpoint::none);
  EXPECT_EQ((*client)->counter("endpoints").value(), before);

  client->async_connect(address, {}, joined.handler());
  const Endpoint shared = (*client)->connect(address).value();
  client->cancel();
  run();
  EXPECT_EQ(joined.error, asio::error::operation_aborted);
  EXPECT_EQ(joined.value.endpoint, shared);
  EXPECT_EQ((*client)->info(shared)->state, EndpointState::connecting);
}

TEST_P(Asio, CancellingOneRequestLeavesTheOthers) {
  Outcome withdrawn, got;
  const Request request = (*server)->receive({}, {});
  server->async_wait(request, withdrawn.handler());
  server->async_receive({}, {}, {}, got.handler());
  io->restart();
  io->poll();
  EXPECT_EQ((*server)->cancel(request), Status::ok);
  await(withdrawn);
  client->async_send(to_server, 0, {}, {}, ignore);
  run();
  EXPECT_EQ(withdrawn.error, asio::error::operation_aborted);
  EXPECT_EQ(got.value.status, Status::ok);
}

TEST_P(Asio, ACancelThatComesAfterTheMatchReportsSuccess) {
  const std::string text(large_bytes, 'x');
  std::string buffer(large_bytes, '\0');
  Outcome sent, got;
  server->async_receive({}, buffer, {}, got.handler());
  client->async_send(to_server, 0, text, {}, sent.handler());
  client->cancel();  // the CANCEL follows the RTS, which matches at once
  run();
  EXPECT_EQ(sent.value.status, Status::ok);
  EXPECT_FALSE(sent.error || got.error);
  EXPECT_TRUE(buffer == text);
}

asio::awaitable<void> send_list_later(AsyncWorker& worker, Endpoint peer) {
  const std::string first = "one", second = "two";
  std::vector<ConstBytes> list{std::as_bytes(std::span(first)), std::as_bytes(std::span(second))};
  asio::awaitable<Completion> sending = worker.async_send(peer, 0, list, {}, asio::use_awaitable);
  list.assign(2, {});
  co_await std::move(sending);
  co_await worker.async_send(Endpoint::none, 0, {}, {}, asio::use_awaitable);
}

TEST_P(Asio, ACoroutineMayStartAnOperationLateAndGetsErrorsAsExceptions) {
  std::string buffer(6, '\0');
  std::exception_ptr thrown;
  server->async_receive({}, buffer, {}, ignore);
  asio::co_spawn(*io, send_list_later(*client, to_server),
                 Ending([&](const std::exception_ptr& error) { thrown = error; }));
  run();
  EXPECT_EQ(buffer, "onetwo");
  ASSERT_TRUE(thrown);
  EXPECT_THROW(std::rethrow_exception(thrown), boost::system::system_error);
}

#if BOOST_ASIO_VERSION >= 102000

TEST_P(Asio, ASlotCancelsItsOwnOperationWhateverTheType) {
  using Type = asio::cancellation_type;
  Outcome other;
  server->async_receive({.tag = 1}, {}, {}, other.handler());
  asio::cancellation_signal signal;
  for (const Type type : {Type::terminal, Type::partial, Type::total}) {
    Outcome got;
    server->async_receive({}, {}, {}, asio::bind_cancellation_slot(signal.slot(), got.handler()));
    signal.emit(type);
    await(got);
    EXPECT_EQ(got.error, asio::error::operation_aborted);
    EXPECT_FALSE(signal.slot().has_handler());
  }
  EXPECT_EQ(other.calls, 0);
}

TEST_P(Asio, ASlotCancelsARendezvousSendUnlessItHasMatched) {
  const std::string text(large_bytes, 'x');
  std::string buffer(large_bytes, '\0');
  asio::cancellation_signal signal;
  server->async_serve(ignore);
  for (const Status expected : {Status::cancelled, Status::ok}) {
    Outcome sent;
    if (expected == Status::ok) server->async_receive({}, buffer, {}, ignore);
    client->async_send(to_server, 0, text, {},
                       asio::bind_cancellation_slot(signal.slot(), sent.handler()));
    signal.emit(asio::cancellation_type::total);
    await(sent);
    EXPECT_EQ(sent.value.status, expected);
    EXPECT_EQ(buffer == text, expected == Status::ok);
  }
}

TEST_P(Asio, ASlotMayFireAfterTheAdapterHasGone) {
  asio::cancellation_signal signal;
  Outcome got;
  server->async_receive({}, {}, {}, asio::bind_cancellation_slot(signal.slot(), got.handler()));
  server.reset();
  signal.emit(asio::cancellation_type::terminal);
  run();
  EXPECT_EQ(got.error, asio::error::operation_aborted);
}

asio::awaitable<void> accept_one(AsyncWorker& worker, Listener listener) {
  co_await worker.async_accept(listener, asio::use_awaitable);
}

TEST_P(Asio, CancellingACoroutineCancelsWhatItAwaits) {
  asio::cancellation_signal signal;
  std::exception_ptr thrown;
  const Ending ending = [&](const std::exception_ptr& error) { thrown = error; };
  asio::co_spawn(*io, accept_one(*server, listener),
                 asio::bind_cancellation_slot(signal.slot(), ending));
  io->restart();
  io->poll();
  signal.emit(asio::cancellation_type::terminal);
  run();
  EXPECT_TRUE(thrown);
}

#elif !defined(KEEL_SLOTS_ARE_TESTED_ELSEWHERE)

TEST(AsioSlots, NeedANewerBoost) {
  ASSERT_EQ(std::getenv("CI"), nullptr) << "cancellation slots need Boost 1.77";
  GTEST_SKIP() << "cancellation slots need Boost 1.77";
}

#endif

}  // namespace
}  // namespace keel::test
