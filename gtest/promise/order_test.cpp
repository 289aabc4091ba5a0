// No message is skipped in silence: not after a failure, a close or a reconnect, and not when its
// handler is missing.
#include "diagnostics/pair.hpp"
#include "promise/workers.hpp"

namespace keel::test {
namespace {

class NoSkipping : public Workers {
 protected:
  static constexpr Tag tag = 7;

  void SetUp() override { std::tie(to_receiver, from_sender) = connect_pair(sender, receiver); }

  /// Sends a message for each size, filled with its number from 1, and waits for them to arrive.
  void send_all(Target target, std::initializer_list<std::size_t> sizes) {
    const std::uint64_t before = count(receiver, "messages");
    for (const std::size_t size : sizes) (void)sender.send(target, tag, buffer(size, ++sent));
    drive_until([&] { return count(receiver, "messages") == before + sizes.size(); });
  }
  void break_endpoint() {
    (void)sender.close(to_receiver, {.force = true});
    drive_until([&] { return receiver.info(from_sender)->state == EndpointState::failed; });
  }
  /// The next message's number, or its error.
  std::string next(Target source) {
    Bytes& room = buffer(large_bytes);
    const Status got = status(receiver, receiver.receive({.tag = tag, .source = source}, room));
    return got == Status::ok ? std::to_string(std::to_integer<int>(room[0]))
                             : std::string(to_string(got));
  }

  Worker& sender = add_worker();
  Worker& receiver = add_worker({{"log_level", "warning"}});
  Endpoint to_receiver{};
  Endpoint from_sender{};
  int sent = 0;
};
KEEL_ON_EACH_TRANSPORT(NoSkipping);

TEST_P(NoSkipping, AReceiveGetsTheErrorInPlaceOfALostRts) {
  send_all(to_receiver, {8, large_bytes, 8, large_bytes, 8});
  break_endpoint();
  EXPECT_EQ(next(from_sender), "1");
  EXPECT_EQ(next(from_sender), "peer_failed");
  EXPECT_EQ(next(from_sender), "3");
  EXPECT_EQ(next({}), "peer_failed");
  EXPECT_EQ(next({}), "5");
  EXPECT_EQ(count(receiver, "messages"), 0U);
}

TEST_P(NoSkipping, AProbeAndAClaimSeeALostRts) {
  send_all(to_receiver, {large_bytes, 8});
  break_endpoint();
  EXPECT_EQ(receiver.probe({.tag = tag}).value()->length, large_bytes);
  const ClaimedMessage lost = *receiver.claim({.tag = tag}).value();
  const Completion got = finish(receiver, receiver.receive(lost.claim, buffer(large_bytes)));
  EXPECT_EQ(got.status, Status::peer_failed);
  EXPECT_EQ(got.message.source, from_sender);
  EXPECT_EQ(next({}), "2");
}

TEST_P(NoSkipping, ALostRtsThatCameLastStaysUntilTheEndpointIsClosed) {
  send_all(to_receiver, {large_bytes, 8, large_bytes, large_bytes});
  break_endpoint();
  for (const char* wanted : {"peer_failed", "2", "peer_failed"}) EXPECT_EQ(next({}), wanted);
  EXPECT_EQ(count(receiver, "messages"), 1U);
  EXPECT_EQ(status(receiver, receiver.close(from_sender)), Status::peer_failed);
  EXPECT_EQ(count(receiver, "messages") + count(receiver, "endpoints"), 0U);
}

TEST_P(NoSkipping, APeersLostRtsOutlastsTheCloseOfItsEndpoint) {
  send_all(to_receiver, {large_bytes});
  break_endpoint();
  const Peer from = receiver.insert(sender.address().value()).value();
  EXPECT_EQ(status(receiver, receiver.close(from)), Status::peer_failed);
  send_all(sender.connect(receiver.address().value()).value(), {8});
  for (const char* wanted : {"peer_failed", "2"}) EXPECT_EQ(next(from), wanted);
}

TEST_P(NoSkipping, ACloseWhoseDeadlineHasPassedEndsAtOnceAndKeepsTheMessages) {
  send_all(to_receiver, {8});
  const Request posted = receiver.receive({.tag = tag + 1, .source = from_sender}, {});
  const Request closing = receiver.close(from_sender, {.deadline = {TimePoint::min()}});
  EXPECT_EQ(receiver.test(posted).status, Status::timed_out);
  EXPECT_EQ(receiver.test(closing).status, Status::timed_out);
  EXPECT_EQ(next({}), "1");
}

TEST_P(NoSkipping, AnRtsThatACloseRefusesKeepsItsPlace) {
  send_all(to_receiver, {large_bytes, 8});
  const Request closing = receiver.close(from_sender);
  (void)sender.send(to_receiver, tag, buffer(large_bytes, 3));
  (void)sender.send(to_receiver, tag, buffer(8, 4));
  EXPECT_EQ(status(receiver, closing), Status::ok);
  for (const char* wanted : {"closed", "2", "closed", "4"}) EXPECT_EQ(next({}), wanted);
}

TEST_P(NoSkipping, APeersMessagesKeepTheirOrderAcrossReconnects) {
  const Peer to = sender.insert(receiver.address().value()).value();
  const Peer from = receiver.insert(sender.address().value()).value();
  send_all(to, {8});
  EXPECT_EQ(status(sender, sender.close(to)), Status::ok);
  send_all(to, {8, large_bytes});
  (void)sender.close(to, {.force = true});
  drive_until([&] { return receiver.info(from)->state == EndpointState::failed; });
  send_all(to, {8});
  for (const char* wanted : {"1", "2", "peer_failed", "4"}) EXPECT_EQ(next(from), wanted);
}

TEST_P(NoSkipping, APeersReconnectHidesNoLoss) {
  const Peer from = receiver.insert(sender.address().value()).value();
  const Region region = sender.register_memory(buffer(8)).value();
  const RemoteKey key = RemoteKey::unpack(sender.pack_key(region).value()).value();
  send_all(to_receiver, {8});
  ASSERT_EQ(status(receiver, receiver.send(from, tag, buffer(8))), Status::ok);
  ASSERT_EQ(receiver.wait(receiver.put(from, key, 0, buffer(8))).status, Status::ok);
  // These sends fill the lane, so the tagged message behind them is never sent.
  for (Bytes& data = buffer(30'000); !sender.send_active(to_receiver, 1, {}, data).pending();) {
  }
  receiver.on_active(1, [](const ActiveMessage&) {});
  (void)sender.send(to_receiver, tag, buffer(8, ++sent));
  break_endpoint();
  send_all(sender.connect(receiver.address().value()).value(), {8});
  EXPECT_EQ(next(from), "1");
  EXPECT_EQ(receiver.probe({.source = from}).status(), Status::peer_failed);
  for (const char* wanted : {"peer_failed", "3"}) EXPECT_EQ(next(from), wanted);
  EXPECT_EQ(status(receiver, receiver.flush(from)), Status::outcome_unknown);
  EXPECT_EQ(status(receiver, receiver.flush(from)), Status::ok);
  EXPECT_EQ(status(receiver, receiver.close(from)), Status::peer_failed);
}

TEST_P(NoSkipping, WhatAClosedPeerHasLeftIsReceivedWithoutConnecting) {
  const Peer from = receiver.insert(sender.address().value()).value();
  send_all(to_receiver, {8});
  EXPECT_EQ(status(receiver, receiver.close(from)), Status::ok);
  EXPECT_EQ(next(from), "1");
  EXPECT_EQ(receiver.info(from)->state, EndpointState::unconnected);
}

TEST_P(NoSkipping, AnActiveMessageWithNoHandlerIsLoggedAndFailsTheClose) {
  const KeptLog log;
  for (int each = 0; each < 1000; ++each) {
    ASSERT_EQ(status(sender, sender.send_active(to_receiver, 4711, {}, {})), Status::ok);
  }
  const std::string sender_name = receiver.info(from_sender)->remote;
  EXPECT_EQ(status(sender, sender.close(to_receiver)), Status::no_handler);
  EXPECT_EQ(status(receiver, receiver.close(from_sender)), Status::ok);
  EXPECT_EQ(log.count("warning", sender_name + ", because its ID 4711 has no handler"), 21);
}

}  // namespace
}  // namespace keel::test
