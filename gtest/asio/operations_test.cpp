// Each operation of the adapter does what the worker's does.
#include <array>
#include <cstring>

#include "asio/rig.hpp"

namespace keel::test {
namespace {

INSTANTIATE_TEST_SUITE_P(Transports, Asio, testing::Values("shm", "tcp"),
                         [](const auto& each) { return each.param; });

TEST_P(Asio, MessagesOfEverySizeArriveAndThenRunReturns) {
  for (const std::size_t size : {std::size_t{0}, std::size_t{8}, large_bytes}) {
    const std::string text(size, 'k');
    std::string buffer(size, '\0');
    Outcome sent, got;
    client->async_send(to_server, 7, text, {.immediate = 9}, sent.handler());
    server->async_receive({.tag = 7}, buffer, {}, got.handler());
    EXPECT_EQ(sent.calls + got.calls, 0);
    run();
    EXPECT_EQ(sent.calls * got.calls, 1);
    EXPECT_FALSE(sent.error || got.error);
    EXPECT_EQ(got.value.message.source, to_client);
    EXPECT_EQ(got.value.message.immediate, 9U);
    EXPECT_TRUE(buffer == text);
  }
}

TEST_P(Asio, AnErrorComesAsACodeAndInTheCompletion) {
  const std::string text = "too long";
  std::string buffer(3, '\0');
  Outcome got, refused, late;
  client->async_send(to_server, 1, text, {}, ignore);
  server->async_receive({.tag = 1}, buffer, {}, got.handler());
  client->async_send(Endpoint::none, 1, text, {}, refused.handler());
  client->async_receive({}, {}, {(*client)->now() + 1ms}, late.handler());
  EXPECT_EQ(refused.calls, 0);
  run();
  EXPECT_EQ(got.error, Status::truncated);
  EXPECT_EQ(got.error.message(), "truncated");
  EXPECT_EQ(got.value.message.length, text.size());
  EXPECT_EQ(refused.error, Status::invalid_argument);
  EXPECT_EQ(late.value.status, Status::timed_out);
  EXPECT_EQ(late.error, boost::system::errc::timed_out);
  EXPECT_EQ(got.error, boost::system::errc::message_size);
  EXPECT_NE(got.error, boost::system::errc::timed_out);
}

TEST_P(Asio, AFailedConnectSaysWhyAndLeavesNoEndpoint) {
  const std::uint64_t before = (*client)->counter("endpoints").value();
  const Listener locked = server->listen("127.0.0.1:0", {.key = "right"}).value();
  const std::string there = "127.0.0.1:" + std::to_string((*server)->port(locked).value());
  Outcome<EndpointInfo> rejected, malformed;
  server->async_serve(ignore);
  client->async_connect(there, {.key = "wrong"}, rejected.handler());
  client->async_connect("no port", {}, malformed.handler());
  await(rejected);
  server->cancel();
  run();
  EXPECT_EQ(rejected.error, Status::rejected);
  EXPECT_EQ(rejected.value.endpoint, Endpoint::none);
  EXPECT_NE(rejected.value.error.message.find("key"), std::string::npos);
  EXPECT_EQ(malformed.error, Status::invalid_argument);
  EXPECT_EQ((*client)->counter("endpoints").value(), before);
}

TEST_P(Asio, AStreamJoinsItsSendsAndAFlushCanConfirmThem) {
  const std::string first = "byte ", second = "stream";
  std::string buffer(first.size() + second.size(), '\0');
  Outcome flushed, got;
  server->async_serve(ignore);
  client->async_send_stream(to_server, first, {.stream = 3}, ignore);
  client->async_send_stream(to_server, second, {.stream = 3}, ignore);
  client->async_flush(to_server, {}, {.messages = FlushMessages::arrived}, flushed.handler());
  await(flushed);
  EXPECT_EQ((*server)->stream_bytes(to_client, 3).value(), buffer.size());
  server->cancel();
  server->async_receive_stream(to_client, buffer, {.stream = 3, .wait_all = true}, got.handler());
  run();
  EXPECT_FALSE(flushed.error || got.error);
  EXPECT_EQ(buffer, "byte stream");
}

TEST_P(Asio, ADeferredClientIsAcceptedLaterOrRejectedWhenItsListenerCloses) {
  const Listener deferred = server->listen("127.0.0.1:0", {.deferred = true}, 1).value();
  const std::string there = "127.0.0.1:" + std::to_string((*server)->port(deferred).value());
  Outcome<Accepted> applied;
  Outcome<EndpointInfo> welcome, one, other;
  server->async_serve(ignore);
  server->async_accept(deferred, applied.handler());
  client->async_connect(there, {}, welcome.handler());
  await(applied);
  ASSERT_TRUE((*server)->accept(applied.value.request));
  await(welcome);
  EXPECT_FALSE(welcome.error);

  // The backlog is one, so once a client has been rejected, the other is known to be queued.
  client->async_connect(there, {}, one.handler());
  client->async_connect(there, {}, other.handler());
  run_until([&] { return one.calls + other.calls == 1; });
  EXPECT_EQ(server->close(deferred), Status::ok);
  run_until([&] { return one.calls + other.calls == 2; });
  EXPECT_EQ(one.error, Status::rejected);
  EXPECT_EQ(other.error, Status::rejected);
  server->cancel();
  run();
}

TEST_P(Asio, ConnectsByAddress) {
  Outcome<EndpointInfo> connected;
  server->async_serve(ignore);
  client->async_connect((*server)->address().value(), {}, connected.handler());
  await(connected);
  EXPECT_EQ(connected.value.state, EndpointState::open);
}

TEST_P(Asio, ClientsWaitInTheBacklogAndNoMoreThanThat) {
  const Listener small = server->listen("127.0.0.1:0", {}, 1).value();
  const std::string there = "127.0.0.1:" + std::to_string((*server)->port(small).value());
  const std::array greeting{std::byte{42}};
  Outcome<EndpointInfo> first, second;
  server->async_serve(ignore);
  client->async_connect(there, {.greeting = greeting}, first.handler());
  await(first);
  client->async_connect(there, {}, second.handler());
  await(second);
  EXPECT_FALSE(first.error);
  EXPECT_EQ(second.error, Status::rejected);

  Outcome<Accepted> accepted, ended, stale;
  server->async_accept(small, accepted.handler());
  server->async_accept(small, ended.handler());
  EXPECT_EQ(server->close(small), Status::ok);
  server->async_accept(small, stale.handler());
  await(stale);
  EXPECT_EQ(accepted.value.greeting, std::vector{std::byte{42}});
  EXPECT_EQ(ended.error, Status::closed);
  EXPECT_EQ(stale.error, Status::invalid_argument);
}

TEST_P(Asio, AServingWorkerAnswersRemoteAccesses) {
  std::array<std::uint64_t, 3> words{};
  const Region region =
      (*server)->register_memory(std::as_writable_bytes(std::span(words))).value();
  const RemoteKey key = RemoteKey::unpack((*server)->pack_key(region).value()).value();
  Outcome served, added, flushed, got;
  server->async_serve(served.handler());

  const std::uint64_t five = 5;
  const Signal signal{.offset = 16, .update = Atomic::of(AtomicOp::swap, five), .key = &key};
  client->async_put(to_server, key, 0, {&five, 8}, {.signal = signal}, ignore);
  client->async_flush(to_server, {}, flushed.handler());
  await(flushed);
  std::uint64_t fetched = 0;
  client->async_atomic(to_server, key, 0, Atomic::of(AtomicOp::add, five), &fetched, {},
                       added.handler());
  await(added);
  std::array<std::uint64_t, 3> copy{};
  client->async_get(to_server, key, 0, copy, {}, got.handler());
  await(got);
  EXPECT_EQ(fetched, 5U);
  EXPECT_EQ(copy, (std::array<std::uint64_t, 3>{10, 0, 5}));

  server->cancel();
  run();
  EXPECT_EQ(served.error, asio::error::operation_aborted);
  EXPECT_EQ(served.value.status, Status::cancelled);
  EXPECT_EQ((*server)->deregister(region), Status::ok);
}

TEST_P(Asio, ABatchMovesItsBlocksAndThenNotifies) {
  std::array<char, 4> remote{'.', '.', '.', '.'};
  const Region region =
      (*server)->register_memory(std::as_writable_bytes(std::span(remote))).value();
  const RemoteKey key = RemoteKey::unpack((*server)->pack_key(region).value()).value();
  std::string local = "abcd";
  const MutableBytes bytes = std::as_writable_bytes(std::span(local));
  ASSERT_EQ(server->queue_active(3), Status::ok);
  server->async_serve(ignore);

  Outcome put, got, put_again, got_again, refused;
  Outcome<KeptMessage> notified;
  const std::array<PutBlock, 2> swapped{{{bytes.first(2), &key, 2}, {bytes.last(2), &key, 0}}};
  client->async_put_batch(to_server, swapped, {.notification = Notification{3, bytes.first(1)}},
                          put.handler());
  server->async_receive_active(3, notified.handler());
  await(notified);
  EXPECT_EQ(std::string_view(remote.data(), 4), "cdab");
  EXPECT_EQ(notified.value.header, std::vector{std::byte{'a'}});
  await(put);
  client->async_get_batch(to_server, std::array{GetBlock{bytes, &key, 0}}, {}, got.handler());
  await(got);
  EXPECT_EQ(local, "cdab");

  const BlockList list = BlockList::prepare(std::array{bytes.first(1), bytes.last(1)},
                                            std::array{RemoteBlock{&key, 1, 1}})
                             .value();
  client->async_put_batch(to_server, list, std::array{BlockPair{1, 0}}, {}, put_again.handler());
  await(put_again);
  client->async_get_batch(to_server, list, std::array{BlockPair{0, 0}}, {}, got_again.handler());
  await(got_again);
  EXPECT_EQ(local, "bdab");
  EXPECT_FALSE(put.error || got.error || put_again.error || got_again.error);

  client->async_get_batch(to_server, std::array{GetBlock{bytes}}, {}, refused.handler());
  await(refused);
  EXPECT_EQ(refused.error, Status::invalid_argument);
  server.reset();
}

TEST_P(Asio, ASleepEndsByItselfByACancelOrWithItsAdapter) {
  Outcome slept, cancelled, aborted;
  server->async_sleep(forever, cancelled.handler());
  client->async_sleep(forever, aborted.handler());
  server->async_sleep(1ns, slept.handler());
  await(slept);
  EXPECT_FALSE(slept.error);
  server->cancel();
  client.reset();
  run();
  EXPECT_EQ(cancelled.value.status, Status::cancelled);
  EXPECT_EQ(aborted.value.status, Status::aborted);
}

TEST_P(Asio, AGracefulCloseEndsThePeersReceive) {
  Outcome closed, ended;
  server->async_receive({.source = to_client}, {}, {}, ended.handler());
  server->async_serve(ignore);
  client->async_close(to_server, {}, closed.handler());
  await(closed);
  await(ended);
  EXPECT_FALSE(closed.error);
  EXPECT_EQ(ended.error, Status::closed);
}

}  // namespace
}  // namespace keel::test
