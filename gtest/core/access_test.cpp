// Remote memory access, a packet at a time: each side checks all that the other says.
#include "core/fixture.hpp"

namespace keel::detail::scripted {
namespace {

class RmaTargets : public TwoPeers {
 protected:
  [[nodiscard]] KeyFields open(Rights rights) {
    const Region region = worker.register_memory(buffer, {rights}).value();
    return KeyAccess::fields(RemoteKey::unpack(worker.pack_key(region).value()).value());
  }
  [[nodiscard]] RmaCommand command(PacketType type, std::uint64_t value = 8) const {
    return {.type = type,
            .atomic_type = AtomicType::uint64,
            .region_id = key.region_id,
            .nonce = key.nonce,
            .value = value,
            .request_id = type == PacketType::put ? 0 : peers_send};
  }
  [[nodiscard]] RmaCommand put(std::uint8_t flags, std::uint64_t size_bytes = 8) const {
    RmaCommand packet = command(PacketType::put, size_bytes);
    packet.flags = flags;
    return packet;
  }

  void expect_answer(const RmaCommand& asked, RmaStatus status,
                     RmaStatus earlier = RmaStatus::done) {
    peer.say(asked);
    const RmaReply answer{.status = status, .earlier = earlier, .request_id = peers_send};
    EXPECT_EQ(std::exchange(peer.wire->frames, {}), std::deque{frame_of(answer)});
  }
  void expect_noted(RmaStatus status) {
    expect_answer(command(PacketType::flush), RmaStatus::done, status);
  }

  std::uint64_t streamed_puts = 0;

  /// Every kind of command is refused once `spoil` has changed it.
  void expect_all_refused(RmaStatus status, const std::function<void(RmaCommand&)>& spoil) {
    const auto spoilt = [&](RmaCommand packet) { return spoil(packet), packet; };
    const ConstBytes word = ConstBytes(payload).first(8);
    expect_answer(spoilt(command(PacketType::get)), status);
    expect_answer(spoilt(command(PacketType::atomic)), status);
    RmaCommand unanswered = spoilt(command(PacketType::atomic));
    unanswered.request_id = 0;
    peer.say(unanswered);
    expect_noted(status);
    peer.say(spoilt(put(0)), word);
    expect_noted(status);
    peer.say(put(RmaCommand::has_signal), frame_of(unanswered, word));
    expect_noted(status);
    peer.say(spoilt(put(RmaCommand::streamed)));
    peer.stream(++streamed_puts, word);
    expect_noted(status);
    peer.say(put(RmaCommand::streamed | RmaCommand::has_signal), frame_of(unanswered));
    peer.stream(++streamed_puts, word);
    expect_noted(status);
    expect_noted(RmaStatus::done);
  }

  void TearDown() override {
    EXPECT_EQ(buffer, Bytes(large_bytes));
    TwoPeers::TearDown();
  }

  KeyFields key = open(Rights::all);
};

TEST_F(RmaTargets, ChecksTheKey) {
  expect_all_refused(RmaStatus::invalid_key, [](RmaCommand& each) { each.nonce ^= 2; });
  expect_all_refused(RmaStatus::invalid_key, [](RmaCommand& each) { each.region_id += 1U << 24U; });
  expect_all_refused(RmaStatus::invalid_key, [](RmaCommand& each) { each.region_id = UINT64_MAX; });
}

TEST_F(RmaTargets, ChecksTheBounds) {
  for (const std::uint64_t offset : {large_bytes - 7, large_bytes, UINT64_MAX - 7}) {
    expect_all_refused(RmaStatus::out_of_bounds, [&](RmaCommand& each) { each.offset = offset; });
  }
  expect_answer(command(PacketType::get, UINT64_MAX), RmaStatus::out_of_bounds);
}

TEST_F(RmaTargets, ChecksTheRights) {
  expect_all_refused(RmaStatus::access_denied, [closed = open(Rights::none)](RmaCommand& each) {
    each.region_id = closed.region_id;
    each.nonce = closed.nonce;
  });
}

TEST_F(RmaTargets, ChecksAnAtomicsAlignmentAndMeaning) {
  std::array<RmaCommand, 4> wrong{};
  wrong.fill(command(PacketType::atomic));
  wrong[0].offset = 4;
  wrong[1].atomic_op = AtomicOp{8};
  wrong[2].atomic_type = AtomicType{6};
  wrong[3].atomic_op = AtomicOp::bit_or;
  wrong[3].atomic_type = AtomicType::float64;
  for (const RmaCommand& each : wrong) expect_answer(each, RmaStatus::invalid_atomic);
}

TEST_F(RmaTargets, AGetThatLosesItsRegionIsPaddedAndRefused) {
  buffer = payload;
  peer.wire->stream_room_bytes = 10;
  peer.say(command(PacketType::get, large_bytes));
  EXPECT_EQ(worker.deregister(Region{key.region_id}), Status::ok);
  peer.make_room();
  Bytes wanted = pattern(10);
  wanted.resize(large_bytes);
  EXPECT_EQ(peer.wire->streams.at(StreamId{peers_send}), wanted);
  EXPECT_EQ(peer.hear<RmaReply>().status, RmaStatus::invalid_key);
  buffer.assign(large_bytes, {});
}

TEST_F(RmaTargets, APutWhosePayloadIsNotItsLengthFailsTheEndpoint) {
  peer.say(put(0, 8), pattern(9));
  expect_failure(Status::protocol_error, "wrong size");
}

TEST_F(RmaTargets, APutThatLacksItsSignalFailsTheEndpoint) {
  peer.say(put(RmaCommand::has_signal), pattern(8));
  expect_failure(Status::protocol_error, "wrong size");
}

TEST_F(RmaTargets, AStreamLongerThanItsPutFailsTheEndpoint) {
  peer.say(put(RmaCommand::streamed));
  peer.stream(1, pattern(9));
  expect_failure(Status::protocol_error, "more data");
}

TEST_F(RmaTargets, AStreamWithNoPutFailsTheEndpoint) {
  peer.stream(1, pattern(1));
  expect_failure(Status::protocol_error, "more data");
}

TEST_F(RmaTargets, ACommandInTheMiddleOfAPutFailsTheEndpoint) {
  peer.say(put(RmaCommand::streamed));
  peer.say(command(PacketType::atomic));
  expect_failure(Status::protocol_error, "middle of a put");
}

TEST_F(RmaTargets, ACommandAfterCloseFailsTheEndpoint) {
  peer.say(Control{.type = PacketType::close});
  peer.say(command(PacketType::atomic));
  EXPECT_TRUE(test::is_error(worker.info(peer.endpoint)->error, Status::protocol_error, "CLOSE"));
}

TEST_F(RmaTargets, ACommandBeyondTheWindowFailsTheEndpoint) {
  peer.wire->takes_frames = false;
  for (std::size_t count = 0; count < reply_window; ++count) peer.say(command(PacketType::get));
  peer.say(put(0, 0));
  EXPECT_FALSE(peer.wire->closed);
  peer.say(command(PacketType::get));
  expect_failure(Status::protocol_error, "more RMA commands");
}

// Two gets await their answers.
class RmaInitiators : public TwoPeers {
 protected:
  void expect_both_failed(std::string_view words) {
    expect_failure(Status::protocol_error, words);
    for (const Request get : gets) EXPECT_EQ(status_of(get), Status::protocol_error);
    EXPECT_EQ(buffer, Bytes(large_bytes));
  }

  RemoteKey key = key_of(identity_of(1));
  std::array<Request, 2> gets{worker.get(peer.endpoint, key, 0, MutableBytes(buffer).first(8)),
                              worker.get(peer.endpoint, key, 0, MutableBytes(buffer).last(8))};
};

TEST_F(RmaInitiators, AnAnswerOutOfTurnFailsTheEndpoint) {
  peer.say(RmaReply{.request_id = gets[1].id()}, pattern(8));
  expect_both_failed("out of turn");
}

TEST_F(RmaInitiators, AnAnswerWithTooFewBytesFailsTheEndpoint) {
  peer.say(RmaReply{.request_id = gets[0].id()}, pattern(7));
  expect_both_failed("wrong size");
}

TEST_F(RmaInitiators, AnUnknownStatusFailsTheEndpoint) {
  peer.say(RmaReply{.earlier = RmaStatus{5}, .request_id = gets[0].id()}, pattern(8));
  expect_both_failed("unknown status");
}

TEST_F(RmaInitiators, AStreamLongerThanItsGetFailsTheEndpoint) {
  peer.stream(gets[0].id(), pattern(9));
  expect_both_failed("more data");
}

TEST_F(RmaInitiators, AnEarlierRefusalGoesToTheFlushAndNotToTheGet) {
  const Request flush = worker.flush(peer.endpoint);
  EXPECT_EQ(peer.unheard(), Types(2, PacketType::get)) << "their answers confirm all";
  peer.say(RmaReply{.earlier = RmaStatus::access_denied, .request_id = gets[0].id()}, pattern(8));
  EXPECT_EQ(status_of(flush), Status::pending);
  peer.say(RmaReply{.status = RmaStatus::invalid_key, .request_id = gets[1].id()});
  EXPECT_EQ(status_of(gets[0]), Status::ok);
  EXPECT_EQ(status_of(gets[1]), Status::invalid_key);
  EXPECT_EQ(status_of(flush), Status::access_denied);
}

}  // namespace
}  // namespace keel::detail::scripted
