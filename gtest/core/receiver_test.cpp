// Each step of a receive and of an offer, and each way to withdraw or lose one.
#include "core/fixture.hpp"

namespace keel::detail::scripted {
namespace {

class Receiver : public TwoPeers {
 protected:
  void let_read(const Bytes& memory) {
    peer.wire->can_read = true;
    peer.wire->memory = memory;
  }
  Claim claim_offer() {
    peer.say(rts_of(tag, peers_send));
    return worker.claim({.tag = tag}).value().value().claim;
  }
  void expect_rtr(Request receive) {
    expect_only({.type = PacketType::rtr,
                 .send_id = peers_send,
                 .receive_id = receive.id(),
                 .bytes = buffer.size()});
  }
  void expect_done(Request receive) {
    EXPECT_EQ(status_of(receive), Status::ok);
    EXPECT_TRUE(buffer == payload);
    expect_only(fin_of(peers_send));
  }
  void stream_to_the_end(Request receive) {
    peer.stream(receive.id(), ConstBytes(payload).first(payload.size() - 1));
    EXPECT_EQ(status_of(receive), Status::pending);
    peer.stream(receive.id(), ConstBytes(payload).last(1));
    expect_done(receive);
  }
};

TEST_F(Receiver, APostedReceiveEndsLocally) {
  const Request cancelled = worker.receive({.tag = tag}, buffer);
  const Request late = worker.receive({.tag = tag}, buffer, in_a_second());
  const Request hard = worker.receive({.source = peer.endpoint}, buffer, in_a_second(true));
  worker.cancel(cancelled);
  rig.pass(second);
  EXPECT_EQ(status_of(cancelled), Status::cancelled);
  EXPECT_EQ(status_of(late), Status::timed_out);
  EXPECT_EQ(status_of(hard), Status::timed_out);
  peer.say(rts_of(tag, peers_send));
  EXPECT_EQ(peer.unheard(), Types{});
  EXPECT_FALSE(peer.wire->closed);
}

TEST_F(Receiver, AFailureEndsOnlyTheReceivesThatNameItsPeer) {
  const Request named = worker.receive({.source = peer.endpoint}, buffer);
  const Request any = worker.receive({.tag = tag}, buffer);
  peer.fail();
  EXPECT_EQ(status_of(named), Status::peer_failed);
  bystander.say(head_of(PacketType::eager_tag, tag));
  EXPECT_EQ(status_of(any), Status::ok);
}

TEST_F(Receiver, APostedReceiveAnswersAnRtsWithAnRtr) {
  const Request receive = worker.receive({.tag = tag}, buffer);
  peer.say(rts_of(tag, peers_send));
  expect_rtr(receive);
  stream_to_the_end(receive);
}

TEST_F(Receiver, APostedReceiveReadsWhereItCan) {
  let_read(payload);
  const Request receive = worker.receive({.tag = tag}, buffer);
  peer.say(rts_of(tag, peers_send));
  expect_done(receive);
  EXPECT_EQ(rig.count("bytes_read_directly"), large_bytes);
}

TEST_F(Receiver, AnUnexpectedOfferMovesOnceItIsReceived) {
  peer.say(rts_of(tag, peers_send));
  EXPECT_EQ(peer.unheard(), Types{});
  const Request receive = worker.receive({.tag = tag}, buffer);
  expect_rtr(receive);
  stream_to_the_end(receive);
}

TEST_F(Receiver, AReadThatIsRefusedHalfWayBecomesAStream) {
  payload = pattern((std::size_t{1} << 20) + 100);
  buffer.resize(payload.size());
  let_read(payload);
  peer.wire->read_results = {ReadResult::done, ReadResult::refused};
  peer.say(rts_of(tag, peers_send, payload.size()));
  const Request receive = worker.receive({.tag = tag}, buffer);
  expect_rtr(receive);
  EXPECT_GT(rig.count("bytes_read_directly"), 0U);
  stream_to_the_end(receive);
}

TEST_F(Receiver, AClaimedOfferMatchesNothingElse) {
  const Claim claim = claim_offer();
  EXPECT_FALSE(worker.probe({.tag = tag}).value());
  EXPECT_EQ(peer.unheard(), Types{});
  EXPECT_EQ(worker.discard(claim), Status::ok);
  expect_only(fin_of(peers_send, Outcome::declined));
}

TEST_F(Receiver, ACancelUnlinksAnUnexpectedOffer) {
  peer.say(rts_of(tag, peers_send));
  peer.say(cancel_of(peers_send));
  expect_only(fin_of(peers_send, Outcome::cancelled));
  EXPECT_FALSE(worker.probe({.tag = tag}).value());
  EXPECT_EQ(rig.count("messages"), 0U);
}

TEST_F(Receiver, ACancelIsIgnoredOnceClaimedOrMoving) {
  const Claim claim = claim_offer();
  peer.say(cancel_of(peers_send));
  const Request receive = worker.receive(claim, buffer);
  expect_rtr(receive);
  peer.say(cancel_of(peers_send));
  stream_to_the_end(receive);
}

TEST_F(Receiver, ItsOwnCancelOrDeadlineIsTooLateOnceMoving) {
  const Request receive = start_receiving(in_a_second());
  worker.cancel(receive);
  rig.pass(second);
  stream_to_the_end(receive);
}

TEST_F(Receiver, AFailureTurnsOffersIntoErrorsAndKeepsWholeMessages) {
  const Claim claim = claim_offer();
  peer.say(rts_of(tag, peers_send + 1));
  peer.say(head_of(PacketType::eager_tag, tag), pattern(5));
  peer.fail();
  EXPECT_EQ(status_of(worker.receive(claim, buffer)), Status::peer_failed);
  EXPECT_EQ(status_of(worker.receive({.tag = tag}, buffer)), Status::peer_failed);
  const Completion whole = worker.test(worker.receive({.tag = tag}, buffer));
  EXPECT_EQ(whole.status, Status::ok);
  EXPECT_EQ(whole.message.length, 5U);
  EXPECT_EQ(rig.count("messages"), 0U);
}

TEST_F(Receiver, TruncationAsksForWhatFitsAndReportsTheRealLength) {
  for (const std::size_t size_bytes : {10, 0}) {
    buffer = Bytes(size_bytes);
    peer.say(rts_of(tag, peers_send, UINT64_MAX));
    const Request receive = worker.receive({.tag = tag}, buffer);
    if (size_bytes > 0) {
      expect_rtr(receive);
      peer.stream(receive.id(), pattern(size_bytes));
    }
    expect_only(fin_of(peers_send, Outcome::truncated));
    const Completion completion = worker.test(receive);
    EXPECT_EQ(completion.status, Status::truncated);
    EXPECT_EQ(completion.message.length, UINT64_MAX);
    EXPECT_EQ(buffer, pattern(size_bytes));
  }
}

TEST_F(Receiver, ACloseRefusesOffersAndServesTransfersUnderWay) {
  const Request receive = start_receiving();
  peer.say(rts_of(tag, 1));
  const Request close = worker.close(peer.endpoint);
  rig.run();
  EXPECT_EQ(frame_of(peer.hear<Control>()), frame_of(fin_of(1, Outcome::closed)));
  expect_only({.type = PacketType::close});
  peer.say(rts_of(tag, 2));
  peer.say(Control{.type = PacketType::close});
  expect_only(fin_of(2, Outcome::closed));
  peer.stream(receive.id(), payload);
  EXPECT_EQ(peer.unheard(), (Types{PacketType::fin, PacketType::close_ack}));
  EXPECT_EQ(status_of(receive), Status::ok);
  EXPECT_EQ(status_of(close), Status::pending);
  peer.say(Control{.type = PacketType::close_ack});
  EXPECT_EQ(status_of(close), Status::ok);
  EXPECT_EQ(rig.count("endpoints"), 1U);
}

class LostReceive : public EndingPeer, public testing::WithParamInterface<Ending> {};

TEST_P(LostReceive, HalfWayThroughAStreamIsQuiescedAndThenFails) {
  const Request receive = start_receiving(deadline_for(GetParam()));
  peer.stream(receive.id(), pattern(10));
  const Status cause = end_under(receive, GetParam());
  EXPECT_EQ(status_of(receive), cause);
}

TEST_P(LostReceive, WhoseReadIsRevokedIsQuiescedAndThenFails) {
  peer.wire->can_read = true;
  peer.wire->read_results = {ReadResult::revoked};
  const Request receive = worker.receive({.tag = tag}, buffer, deadline_for(GetParam()));
  peer.say(rts_of(tag, peers_send));
  const Status cause = end_under(receive, GetParam());
  EXPECT_EQ(status_of(receive), cause);
  EXPECT_EQ(peer.unheard(), GetParam() == Ending::failure ? Types{} : Types{PacketType::abort});
}

INSTANTIATE_TEST_SUITE_P(Each, LostReceive, every_ending,
                         [](const auto& row) { return name_of(row.param); });

}  // namespace
}  // namespace keel::detail::scripted
