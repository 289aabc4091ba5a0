// Queues of active messages: their order, their limits and their end.
#include <array>
#include <thread>

#include "asio/rig.hpp"

namespace keel::test {
namespace {

TEST_P(Asio, ActiveMessagesQueueInOrder) {
  ASSERT_EQ(server->queue_active(3), Status::ok);
  const std::string header = "h";
  const std::array texts{std::string("short"), std::string(large_bytes, 'x')};
  for (const std::string& text : texts) {
    client->async_send_active(to_server, 3, header, text, {}, ignore);
  }
  for (const std::string& text : texts) {
    Outcome<KeptMessage> kept;
    server->async_receive_active(3, kept.handler());
    await(kept);
    EXPECT_EQ(kept.value.header, std::vector{std::byte{'h'}});
    std::string buffer(kept.value.message.length, '\0');
    Outcome got;
    server->async_receive(kept.value.claim, buffer, {}, got.handler());
    await(got);
    EXPECT_TRUE(buffer == text);
  }
  run();
}

TEST_P(Asio, AConsumerThatKeepsTakingSlowsAFasterSender) {
  constexpr int count = 50'000;
  ASSERT_EQ(server->queue_active(3, count / 2), Status::ok);
  const std::string text(128, 'x');
  std::string buffer = text;
  int received = 0;
  Handler<KeptMessage> take;
  const Handler<Completion> next = [&](error_code error, const Completion&) {
    if (!error && ++received < count) server->async_receive_active(3, take);
  };
  take = [&](error_code, const KeptMessage& kept) {
    server->async_receive(kept.claim, buffer, {}, next);
  };
  server->async_receive_active(3, take);
  Worker sender = context.create_worker().value();
  const Endpoint endpoint = sender.connect(where).value();
  const std::jthread sending([&] {
    Status status = Status::ok;
    for (int sent = 0; sent < count && status == Status::ok; ++sent) {
      status = sender.wait(sender.send_active(endpoint, 3, text, {}), wait_limit).status;
    }
    EXPECT_EQ(status, Status::ok);
    EXPECT_EQ(sender.wait(sender.close(endpoint), wait_limit).status, Status::ok);
  });
  server->async_serve(ignore);
  bool has_ended = false;
  (void)(*server)->on_disconnect([&](const EndpointInfo&) { has_ended = true; });
  run_until([&] { return has_ended && received == count; });
  server.reset();
}

TEST_P(Asio, AQueueCanBeClosedAndStartedAgain) {
  ASSERT_EQ(server->queue_active(3), Status::ok);
  Outcome<KeptMessage> ended;
  server->async_receive_active(3, ended.handler());
  EXPECT_EQ(server->close_queue(3), Status::ok);
  await(ended);
  EXPECT_EQ(ended.error, Status::closed);
  EXPECT_EQ(server->close_queue(3), Status::invalid_argument);

  ASSERT_EQ(server->queue_active(3), Status::ok);
  ASSERT_EQ((*server)->on_active(3, {}), Status::ok);
  ASSERT_EQ(server->queue_active(3), Status::ok);
  Outcome sent;
  server->async_serve(ignore);
  client->async_send_active(to_server, 3, {}, {}, {.synchronous = true}, sent.handler());
  run_until([&] { return (*server)->counter("messages").value() == 1; });
  EXPECT_EQ(server->close_queue(3), Status::ok);
  await(sent);
  EXPECT_EQ(sent.error, Status::declined);
}

}  // namespace
}  // namespace keel::test
