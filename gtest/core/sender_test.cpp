// Each step of a rendezvous send, and each way to withdraw or lose one.
#include "core/fixture.hpp"

namespace keel::detail::scripted {
namespace {

class Sender : public TwoPeers {
 protected:
  Request queue(const Deadline& deadline = {}) {
    peer.wire->takes_frames = false;
    return worker.send(peer.endpoint, tag, payload, {.deadline = deadline});
  }
  void expect_pushed_then_done(Request send) {
    EXPECT_EQ(peer.wire->streams[StreamId{1}], payload);
    EXPECT_EQ(status_of(send), Status::pending);
    peer.say(fin_of(send.id()));
    EXPECT_EQ(status_of(send), Status::ok);
  }
};

TEST_F(Sender, AQueuedSendIsOfferedOnceTheLaneTakesItsRts) {
  const Request send = queue();
  EXPECT_EQ(rig.count("rendezvous_offered"), 0U);
  peer.make_room();
  const auto rts = peer.hear<Rts>();
  EXPECT_EQ(frame_of(rts),
            frame_of(Rts{head_of(PacketType::rts_tag, tag), send.id(), large_bytes, 0}));
  peer.say(rtr_of(send.id()));
  expect_pushed_then_done(send);
}

TEST_F(Sender, AnRtsGivesTheAddressOnlyWhereThePeerCanRead) {
  peer.wire->can_read = true;
  const Request send = worker.send(peer.endpoint, tag, payload);
  EXPECT_EQ(peer.hear<Rts>().address, reinterpret_cast<std::uintptr_t>(payload.data()));
  peer.say(fin_of(send.id()));
  EXPECT_EQ(status_of(send), Status::ok);
}

TEST_F(Sender, AMessageAmidAStreamMakesItsStepsSmall) {
  const Bytes bulk(8 << 20);
  const Request send = worker.send(peer.endpoint, tag, bulk);
  peer.wire->stream_room_bytes = 0;
  peer.say(Control{
      .type = PacketType::rtr, .send_id = send.id(), .receive_id = 1, .bytes = bulk.size()});
  peer.wire->stream_room_bytes = SIZE_MAX;
  peer.wire->sink->on_writable();
  const auto bytes_in_a_turn = [&] {
    const std::size_t before = peer.wire->streams[StreamId{1}].size();
    worker.progress();
    return peer.wire->streams[StreamId{1}].size() - before;
  };
  EXPECT_EQ(bytes_in_a_turn(), 1U << 20);
  EXPECT_EQ(worker.send(peer.endpoint, tag, {}).status(), Status::ok);
  EXPECT_EQ(bytes_in_a_turn(), 128U << 10);
  while (bytes_in_a_turn() > 0) {
  }
  EXPECT_EQ(peer.wire->streams[StreamId{1}].size(), bulk.size());
  peer.say(fin_of(send.id()));
  EXPECT_EQ(status_of(send), Status::ok);
}

TEST_F(Sender, AQueuedSendIsWithdrawnLocally) {
  const Request cancelled = queue();
  const Request late = queue(in_a_second());
  const Request hard = queue(in_a_second(true));
  const Request eager = worker.send(peer.endpoint, tag, {});
  worker.cancel(cancelled);
  worker.cancel(eager);
  rig.pass(second);
  EXPECT_EQ(status_of(cancelled), Status::cancelled);
  EXPECT_EQ(status_of(eager), Status::cancelled);
  EXPECT_EQ(status_of(late), Status::timed_out);
  EXPECT_EQ(status_of(hard), Status::timed_out);
  peer.make_room();
  EXPECT_EQ(peer.unheard(), Types{});
  EXPECT_TRUE(peer.exchanges_messages());
}

TEST_F(Sender, AQueuedSendFailsWithAKnownOutcome) {
  const Request send = queue();
  peer.fail();
  EXPECT_EQ(status_of(send), Status::peer_failed);
}

TEST_F(Sender, CancelAfterRtsWaitsForTheReceiver) {
  const Request send = offer();
  worker.cancel(send);
  worker.cancel(send);
  expect_only(cancel_of(send.id()));
  rig.pass(std::chrono::hours(1));
  EXPECT_EQ(status_of(send), Status::pending);
  peer.say(fin_of(send.id(), Outcome::cancelled));
  EXPECT_EQ(status_of(send), Status::cancelled);
}

TEST_F(Sender, ADeadlineAfterRtsWaitsForTheReceiver) {
  const Request send = offer(in_a_second());
  rig.pass(second);
  expect_only(cancel_of(send.id()));
  EXPECT_EQ(status_of(send), Status::pending);
  peer.say(fin_of(send.id(), Outcome::cancelled));
  EXPECT_EQ(status_of(send), Status::timed_out);
}

TEST_F(Sender, AnRtrBeatsACancel) {
  const Request send = offer();
  worker.cancel(send);
  peer.say(rtr_of(send.id()));
  expect_pushed_then_done(send);
}

TEST_F(Sender, ACancelOrDeadlineIsTooLateWhilePushing) {
  const Request send = offer(in_a_second());
  peer.wire->stream_room_bytes = 100;
  peer.say(rtr_of(send.id()));
  worker.cancel(send);
  rig.pass(second);
  peer.make_room();
  worker.cancel(send);
  EXPECT_EQ(peer.unheard(), Types{});
  expect_pushed_then_done(send);
}

TEST_F(Sender, OnlyTheBytesThatWereAskedForArePushed) {
  const Request send = offer();
  peer.say(rtr_of(send.id(), 10));
  EXPECT_EQ(peer.wire->streams[StreamId{1}], pattern(10));
  peer.say(fin_of(send.id(), Outcome::truncated));
  EXPECT_EQ(status_of(send), Status::truncated);
}

TEST_F(Sender, AFinGivesItsStatusWhetherOrNotACancelIsOut) {
  for (const bool cancels : {false, true}) {
    for (const auto& [outcome, status] : {std::pair{Outcome::done, Status::ok},
                                          {Outcome::truncated, Status::truncated},
                                          {Outcome::declined, Status::declined},
                                          {Outcome::no_handler, Status::no_handler},
                                          {Outcome::closed, Status::closed}}) {
      peer.wire->frames.clear();
      const Request send = offer();
      if (cancels) worker.cancel(send);
      peer.say(fin_of(send.id(), outcome));
      EXPECT_EQ(status_of(send), status);
    }
  }
}

TEST_F(Sender, ASendWithoutBudgetGoesByRendezvousUntilCreditComes) {
  Party poor = Party::connected(rig, 3, eager_overhead_bytes - 1);
  const Request send = worker.send(poor.endpoint, tag, {});
  EXPECT_EQ(poor.hear<Rts>().head.flags, MessageHead::lacked_budget);
  poor.say(Control{.type = PacketType::credit, .bytes = 1});
  EXPECT_EQ(worker.send(poor.endpoint, tag, {}).status(), Status::ok);
  EXPECT_EQ(poor.unheard(), Types{PacketType::eager_tag});
  poor.say(fin_of(send.id()));
  EXPECT_EQ(status_of(send), Status::ok);
}

enum class SendStage { offered, cancelling, pushing, pushed };

class LostSend : public EndingPeer,
                 public testing::WithParamInterface<std::tuple<SendStage, Ending>> {};

TEST_P(LostSend, IsQuiescedAndThenHasAnUnknownOutcome) {
  const auto [stage, ending] = GetParam();
  const Request send = offer(deadline_for(ending));
  if (stage == SendStage::cancelling) worker.cancel(send);
  if (stage == SendStage::pushing) peer.wire->stream_room_bytes = 100;
  if (stage >= SendStage::pushing) peer.say(rtr_of(send.id()));
  const Status cause = end_under(send, ending);
  const Completion completion = worker.test(send);
  EXPECT_EQ(completion.status, Status::outcome_unknown);
  EXPECT_EQ(completion.cause, cause);
}

std::string name_lost_send(const testing::TestParamInfo<LostSend::ParamType>& row) {
  constexpr std::array stages{"Offered", "Cancelling", "Pushing", "Pushed"};
  const auto [stage, ending] = row.param;
  return stages.at(static_cast<std::size_t>(stage)) + name_of(ending);
}

INSTANTIATE_TEST_SUITE_P(Each, LostSend,
                         testing::Combine(testing::Values(SendStage::offered, SendStage::cancelling,
                                                          SendStage::pushing, SendStage::pushed),
                                          every_ending),
                         name_lost_send);

}  // namespace
}  // namespace keel::detail::scripted
