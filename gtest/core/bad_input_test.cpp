// A frame that the protocol forbids fails its own endpoint, and no other.
#include "core/fixture.hpp"

namespace keel::detail::scripted {
namespace {

class BadInput : public TwoPeers {
 protected:
  using TwoPeers::TwoPeers;

  /// Plays `frames` on a fresh endpoint. The last of them, and only that, must fail it.
  void expect_last_is_fatal(const std::vector<Bytes>& frames) {
    SCOPED_TRACE(testing::PrintToString(frames.back()));
    Party party = Party::connected(rig, 3);
    for (const Bytes& frame : frames) {
      EXPECT_FALSE(party.wire->closed);
      party.say_frame(frame);
    }
    EXPECT_TRUE(party.wire->closed);
    EXPECT_TRUE(test::is_error(worker.info(party.endpoint)->error, Status::protocol_error,
                               "the script: the peer sent"));
    EXPECT_EQ(rig.count("protocol_errors"), ++failures);
    EXPECT_EQ(rig.disconnects.size(), failures);
    EXPECT_EQ(status_of(worker.close(party.endpoint, {.force = true})), Status::ok);
    EXPECT_EQ(rig.count("endpoints"), 2U);
  }
  void expect_send_is_lost(Request send) {
    expect_failure(Status::protocol_error);
    EXPECT_EQ(status_of(send), Status::outcome_unknown);
  }

  static Bytes control(PacketType type) { return frame_of(Control{.type = type}); }
  static std::vector<Bytes> messages() {
    return {frame_of(head_of(PacketType::eager_tag, tag)),
            frame_of(head_of(PacketType::eager_active, tag, 3), pattern(3)),
            frame_of(rts_of(tag, 1)),
            frame_of(head_of(PacketType::stream, tag)),
            resent(frame_of(head_of(PacketType::eager_tag, tag))),
            frame_of(RmaCommand{.type = PacketType::put, .value = 3}, pattern(3)),
            frame_of(RmaCommand{.type = PacketType::get}),
            frame_of(RmaCommand{.type = PacketType::atomic}),
            frame_of(RmaCommand{.type = PacketType::flush}),
            frame_of(Rts{head_of(PacketType::rts_active, tag, 3), 1, 1, 0}, pattern(3))};
  }
  static std::vector<Bytes> controls() {
    std::vector<Bytes> frames;
    for (int type = int(PacketType::rtr); type <= int(PacketType::wake); ++type) {
      frames.push_back(control(static_cast<PacketType>(type)));
    }
    for (const PacketType type :
         {PacketType::rkey_request, PacketType::rkey, PacketType::stream_credit})
      frames.push_back(control(type));
    return frames;
  }
  static Bytes resent(const Bytes& message) { return frame_of(Early{.is_resent = 1}, message); }

  std::uint64_t failures = 0;
};

TEST_F(BadInput, EveryTruncationOfEveryPacket) {
  for (const auto& frames : {messages(), controls()}) {
    for (Bytes frame : frames) {
      while (!frame.empty()) {
        frame.pop_back();
        expect_last_is_fatal({frame});
      }
    }
  }
}

TEST_F(BadInput, EveryOversizedPacket) {
  for (Bytes frame : controls()) {
    frame.emplace_back();
    expect_last_is_fatal({frame});
  }
  constexpr std::uint16_t too_long = max_active_header_bytes + 1;
  for (const Bytes& frame : {
           frame_of(head_of(PacketType::eager_tag, tag), Bytes(max_eager_bytes + 1)),
           frame_of(head_of(PacketType::eager_active, tag), Bytes(max_eager_bytes + 1)),
           frame_of(head_of(PacketType::eager_tag, tag, 1), Bytes(1)),
           frame_of(head_of(PacketType::eager_active, tag, too_long), Bytes(too_long)),
           frame_of(rts_of(tag, 1), Bytes(1)),
           frame_of(head_of(PacketType::stream, tag), Bytes(max_eager_bytes + 1)),
           frame_of(head_of(PacketType::stream, tag, 1), Bytes(1)),
           frame_of(Rts{head_of(PacketType::rts_tag, tag, 1), 1, 1, 0}, Bytes(1)),
           frame_of(Rts{head_of(PacketType::rts_active, tag), 1, 1, 0}, Bytes(1)),
           frame_of(Rts{head_of(PacketType::rts_active, tag, too_long), 1, 1, 0}, Bytes(too_long)),
       }) {
    expect_last_is_fatal({frame});
  }
}

TEST_F(BadInput, AnUnknownType) {
  for (const int type : {0, 100, 255}) {
    for (const std::size_t size_bytes : {1, 8, 24, 32, 48, 1000}) {
      Bytes frame(size_bytes);
      frame.front() = static_cast<std::byte>(type);
      expect_last_is_fatal({frame});
    }
  }
}

TEST_F(BadInput, AHandshakePacketOnAnOpenEndpoint) {
  for (const Bytes& frame : {frame_of(Hello{}), frame_of(Challenge{}), frame_of(ConnectRequest{}),
                             frame_of(Accept{}), frame_of(Application{}), frame_of(Admission{}),
                             frame_of(Refuse{.reason = Refusal::duplicate})}) {
    expect_last_is_fatal({frame});
  }
}

TEST_F(BadInput, AMessageOrACloseAfterClose) {
  for (const Bytes& frame : messages()) expect_last_is_fatal({control(PacketType::close), frame});
  expect_last_is_fatal({control(PacketType::close), control(PacketType::close)});
}

TEST_F(BadInput, ACloseAckTooEarly) {
  expect_last_is_fatal({control(PacketType::close_ack)});
  expect_last_is_fatal(
      {frame_of(rts_of(tag, 1)), control(PacketType::close), control(PacketType::close_ack)});
}

TEST_F(BadInput, ACreditThatOverflows) {
  expect_last_is_fatal({frame_of(Control{.type = PacketType::credit, .bytes = UINT64_MAX})});
}

TEST_F(BadInput, AStreamCreditForBytesThatWereNotSent) {
  expect_last_is_fatal({frame_of(Control{.type = PacketType::stream_credit, .bytes = 1})});
}

TEST_F(BadInput, AStreamFragmentBeyondItsCredit) {
  const Bytes fragment = frame_of(head_of(PacketType::stream, tag), Bytes(max_eager_bytes));
  for (std::uint64_t count = stream_window_bytes / stream_cost(max_eager_bytes); count > 0; --count)
    peer.say_frame(fragment);
  EXPECT_FALSE(peer.wire->closed);
  peer.say_frame(fragment);
  expect_failure(Status::protocol_error, "beyond its credit");
}

TEST_F(BadInput, EarlyDataThatIsNoEagerMessage) {
  const Bytes message = frame_of(head_of(PacketType::eager_tag, tag));
  for (const Bytes& frame : {frame_of(rts_of(tag, 1)), control(PacketType::close), resent(message)})
    expect_last_is_fatal({resent(frame)});
}

TEST_F(BadInput, MoreEarlyDataThanAPeerMaySend) {
  const Bytes frame = resent(frame_of(head_of(PacketType::eager_tag, tag), Bytes(1000)));
  expect_last_is_fatal(std::vector(2 * Early::most_bytes / eager_cost(frame.size()) + 1, frame));
}

TEST_F(BadInput, EarlyDataThatCannotBeClaimedIsDropped) {
  peer.say(Early{}, frame_of(head_of(PacketType::eager_tag, tag)));
  EXPECT_EQ(rig.count("messages"), 0U);
  EXPECT_TRUE(peer.exchanges_messages());
}

TEST_F(BadInput, AnRkeyIsNeitherGivenForNoRegionNorTakenUnasked) {
  peer.say(Control{.type = PacketType::rkey_request, .send_id = 2, .receive_id = 1});
  expect_only(rkey_reply(2, {}));
  peer.say(rkey_reply(2, {.address = 1, .key = 1}));
  EXPECT_TRUE(peer.exchanges_messages());
}

TEST_F(BadInput, AnRtrForNothing) {
  const Request send = offer();
  peer.say(rtr_of(send.id(), 0));
  expect_send_is_lost(send);
}

TEST_F(BadInput, AnRtrForMoreThanWasOffered) {
  const Request send = offer();
  peer.say(rtr_of(send.id(), large_bytes + 1));
  expect_send_is_lost(send);
  EXPECT_TRUE(peer.wire->streams.empty());
}

TEST_F(BadInput, ASecondRtr) {
  const Request send = offer();
  peer.wire->stream_room_bytes = 1;
  peer.say(rtr_of(send.id()));
  peer.say(rtr_of(send.id(), 1));
  expect_send_is_lost(send);
}

TEST_F(BadInput, AFinForASendThatIsStillQueued) {
  peer.wire->takes_frames = false;
  const Request send = worker.send(peer.endpoint, tag, payload);
  peer.say(fin_of(send.id()));
  expect_failure(Status::protocol_error);
  EXPECT_EQ(status_of(send), Status::protocol_error);
}

TEST_F(BadInput, AFinBeforeTheLastByteHasGone) {
  const Request send = offer();
  peer.wire->stream_room_bytes = 1;
  peer.say(rtr_of(send.id()));
  peer.say(fin_of(send.id()));
  expect_send_is_lost(send);
}

TEST_F(BadInput, AFinThatDeclinesWhatItHasAskedFor) {
  const Request send = offer();
  peer.say(rtr_of(send.id()));
  peer.say(fin_of(send.id(), Outcome::declined));
  expect_send_is_lost(send);
}

TEST_F(BadInput, AFinThatGrantsACancelThatWasNeverSent) {
  const Request send = offer();
  peer.say(fin_of(send.id(), Outcome::cancelled));
  expect_send_is_lost(send);
}

TEST_F(BadInput, AFinWithAnUnknownOutcome) {
  const Request send = offer();
  peer.say(fin_of(send.id(), Outcome{200}));
  expect_send_is_lost(send);
}

TEST_F(BadInput, AStreamLongerThanWasAskedFor) {
  const Request receive = start_receiving();
  peer.stream(receive.id(), pattern(large_bytes + 1));
  expect_failure(Status::protocol_error);
  EXPECT_EQ(status_of(receive), Status::protocol_error);
  EXPECT_EQ(buffer, Bytes(large_bytes));
}

class Caps : public TwoPeers {
 protected:
  static constexpr std::uint64_t most_messages = 20;

  Caps()
      : TwoPeers({{"unexpected_bytes", "1MiB"},
                  {"unexpected_messages", std::to_string(most_messages)}}) {}

  void spend_the_whole_budget() {
    peer.say(head_of(PacketType::eager_tag, tag), Bytes(peer.granted_bytes - eager_overhead_bytes));
    EXPECT_FALSE(peer.wire->closed);
    EXPECT_EQ(rig.count("unexpected_bytes"), peer.granted_bytes);
  }
};

TEST_F(Caps, OverspendingTheBudgetFailsTheEndpoint) {
  spend_the_whole_budget();
  peer.say(head_of(PacketType::eager_tag, tag));
  expect_failure(Status::protocol_error, "budget");
  EXPECT_EQ(rig.count("messages"), 1U);
}

TEST_F(Caps, ReceivingGivesTheBudgetBack) {
  spend_the_whole_budget();
  EXPECT_EQ(status_of(worker.receive({.tag = tag}, buffer)), Status::ok);
  expect_only({.type = PacketType::credit, .bytes = peer.granted_bytes});
  spend_the_whole_budget();
}

TEST_F(Caps, OneUnexpectedMessageTooManyNamesTheSetting) {
  for (std::uint64_t id = 0; id < most_messages; ++id) peer.say(rts_of(tag, id));
  EXPECT_FALSE(peer.wire->closed);
  peer.say(rts_of(tag, most_messages));
  expect_failure(Status::limit_reached, "KEEL_UNEXPECTED_MESSAGES");
  EXPECT_EQ(status_of(worker.close(peer.endpoint)), Status::limit_reached);
  EXPECT_EQ(rig.count("messages"), 0U);
}

TEST_F(Caps, APeerThatNeverReadsItsAnswersIsFailed) {
  const Control ping{.type = PacketType::ping};
  peer.wire->takes_frames = false;
  peer.deliver([&](LaneSink& sink) {
    for (int count = 0; count < 65536; ++count) sink.on_frame(bytes_of(ping));
  });
  EXPECT_FALSE(peer.wire->closed);
  peer.say(ping);
  expect_failure(Status::limit_reached, "has not read");
}

}  // namespace
}  // namespace keel::detail::scripted
