// The rendezvous protocol against a recording sink.
#include "proto/recorder.hpp"
#include "proto/rndv/receiver.hpp"
#include "proto/rndv/sender.hpp"

namespace keel::detail {
namespace {

class RndvSending : public ProtocolTest {
 protected:
  Request queue(const Deadline& deadline = {}) {
    RequestImpl& request = queue_send(sender_, payload_, deadline);
    sender_.adopt(request);
    return request.handle();
  }
  Request offer(const Deadline& deadline = {}) {
    const Request send = queue(deadline);
    EXPECT_TRUE(sender_.try_send(channel_.queue.front()));
    EXPECT_EQ(take<Rts>().send_id, send.id());
    return send;
  }
  void rtr(Request send, std::uint64_t bytes) {
    sender_.on_control(
        {.type = PacketType::rtr, .send_id = send.id(), .receive_id = 99, .bytes = bytes});
  }

  RndvSender<RecordingSink> sender_{runtime_, sink_};
};

TEST_F(RndvSending, PushesWhatTheRtrAsksForAndCompletesWithTheFin) {
  const Request send = offer();
  rtr(send, 10);
  ASSERT_EQ(channel_.streams.size(), 1U);
  EXPECT_EQ(channel_.streams[0].id, StreamId{99});
  EXPECT_EQ(channel_.streams[0].data->remaining(), 10U);
  channel_.streams[0].source->on_stream_sent();
  EXPECT_EQ(test(send).status, Status::pending);
  sender_.on_control(fin(send.id(), Outcome::truncated));
  EXPECT_EQ(test(send).status, Status::truncated);
  EXPECT_EQ(channel_.registered, 0U);
  EXPECT_TRUE(sender_.is_idle());
}

TEST_F(RndvSending, IsCancelledLocallyIfItsRtsWasNeverSent) {
  const Request send = queue();
  channel_.is_full = true;
  EXPECT_FALSE(sender_.try_send(channel_.queue.front()));
  runtime_.requests.cancel(send);
  EXPECT_EQ(test(send).status, Status::cancelled);
  EXPECT_TRUE(channel_.frames.empty());
  EXPECT_EQ(channel_.registered, 0U);
}

TEST_F(RndvSending, TheReceiverDecidesACancelThatFollowsTheRts) {
  for (const auto& [outcome, status] :
       {std::pair(Outcome::cancelled, Status::cancelled), std::pair(Outcome::done, Status::ok)}) {
    const Request send = offer();
    runtime_.requests.cancel(send);
    EXPECT_EQ(take<Control>().type, PacketType::cancel);
    EXPECT_EQ(test(send).status, Status::pending);
    sender_.on_control(fin(send.id(), outcome));
    EXPECT_EQ(test(send).status, status);
  }
}

TEST_F(RndvSending, DropsAnRtrForASendThatIsOverOrAnotherEndpoints) {
  const Request send = offer();
  RndvSender<RecordingSink> other(runtime_, sink_);
  other.on_control({.type = PacketType::rtr, .send_id = send.id(), .bytes = 1});
  sender_.on_control(fin(send.id(), Outcome::done));
  rtr(send, 1);
  EXPECT_EQ(runtime_.counters.stale_dropped, 2U);
  EXPECT_TRUE(channel_.streams.empty());
  EXPECT_FALSE(sink_.has_ended());
}

TEST_F(RndvSending, AHardDeadlineEndsTheEndpointAndLeavesTheOutcomeUnknown) {
  const TimePoint at = TimePoint() + std::chrono::seconds(1);
  const Request send = offer({at, true});
  runtime_.timers.expire(at);
  ASSERT_TRUE(sink_.has_ended());
  sender_.abort();
  const Completion outcome = test(send);
  EXPECT_EQ(outcome.status, Status::outcome_unknown);
  EXPECT_EQ(outcome.cause, Status::timed_out);
}

class RndvReceiving : public ProtocolTest {
 protected:
  Request start(std::uint64_t length, std::uint64_t address = 0) {
    RequestImpl& request = *runtime_.requests.create(&receiver_, {}, Cursor(buffer_));
    Rts rts = make_rts(PacketType::rts_tag, 5, 42, length);
    rts.address = address;
    const Request handle = request.handle();
    receiver_.start(request, rts);
    return handle;
  }

  ReadPolicy policy_{CrossMemory::always};
  RndvReceiver<RecordingSink> receiver_{runtime_, sink_, policy_};
};

TEST_F(RndvReceiving, AsksForWhatFitsAndSendsOneFin) {
  const Request receive = start(100);
  EXPECT_EQ(take<Control>().bytes, 16U);
  EXPECT_TRUE(receiver_.on_stream(StreamId{receive.id()}, payload_));
  expect_fin(42, Outcome::truncated);
  EXPECT_EQ(test(receive).message.length, 100U);
  EXPECT_EQ(buffer_, payload_);
  EXPECT_FALSE(receiver_.on_stream(StreamId{receive.id()}, payload_));
}

TEST_F(RndvReceiving, HasThePayloadPushedIfItsReadIsRefused) {
  const Request receive = start(16, 0x1000);
  EXPECT_TRUE(channel_.frames.empty());
  receiver_.progress();
  EXPECT_EQ(take<Control>().receive_id, receive.id());
  lose_endpoint();
  receiver_.abort();
  EXPECT_EQ(test(receive).status, Status::peer_failed);
}

TEST_F(RndvReceiving, ACancelCannotEndAReadThatTheNicHas) {
  channel_.lane.has_rdma = true;
  const Request receive = start(16, 0x1000);
  ASSERT_EQ(channel_.transfers.size(), 1U);
  runtime_.requests.cancel(receive);
  EXPECT_EQ(test(receive).status, Status::pending);
  EXPECT_TRUE(receiver_.on_transfer(channel_.transfers[0].id, true));
  expect_fin(42, Outcome::done);
  EXPECT_EQ(test(receive).status, Status::ok);
}

}  // namespace
}  // namespace keel::detail
