// The eager protocol against a recording sink.
#include "proto/eager/receiver.hpp"
#include "proto/eager/sender.hpp"
#include "proto/recorder.hpp"

namespace keel::detail {
namespace {

class EagerSending : public ProtocolTest {
 protected:
  EagerSender<RecordingSink> sender_{runtime_, sink_};
};

TEST_F(EagerSending, SendsOnePacketAndSpendsItsCredit) {
  sender_.open(eager_cost(16));
  ASSERT_TRUE(sender_.has_credit(PacketType::eager_tag, 16));
  ASSERT_TRUE(sender_.try_send(make_head(PacketType::eager_tag, 5, 0, 9), {}, payload_));
  EXPECT_EQ(take<MessageHead>().immediate_if_any(), 9U);
  EXPECT_EQ(rest_, payload_);
  EXPECT_FALSE(sender_.has_credit(PacketType::eager_tag, 0));
  EXPECT_TRUE(sender_.on_control({.type = PacketType::credit, .bytes = eager_cost(3)}));
  EXPECT_TRUE(sender_.has_credit(PacketType::eager_tag, 3));
  EXPECT_FALSE(sender_.has_credit(PacketType::eager_tag, 4));
}

TEST_F(EagerSending, AFullLaneCostsNoCreditAndCompletesNothing) {
  sender_.open(eager_cost(16));
  RequestImpl& send = queue_send(sender_, payload_);
  const Request handle = send.handle();
  channel_.is_full = true;
  EXPECT_FALSE(sender_.try_send(send));
  EXPECT_TRUE(sender_.has_credit(PacketType::eager_tag, 16));
  EXPECT_EQ(test(handle).status, Status::pending);
  channel_.is_full = false;
  EXPECT_TRUE(sender_.try_send(send));
  EXPECT_EQ(test(handle).status, Status::ok);
}

TEST_F(EagerSending, ACancelledSendLeavesTheQueueAndAsksForATurn) {
  const Request handle = queue_send(sender_, payload_).handle();
  EXPECT_EQ(runtime_.requests.cancel(handle), Status::ok);
  EXPECT_EQ(test(handle).status, Status::cancelled);
  EXPECT_TRUE(channel_.queue.empty());
  EXPECT_EQ(sink_.turns_asked, 1);
}

TEST_F(EagerSending, ReturnsTheCreditThatIsRecalled) {
  sender_.open(1000);
  sender_.on_control({.type = PacketType::recall, .bytes = 300});
  EXPECT_EQ(take<Control>().bytes, 700U);
}

TEST_F(EagerSending, CreditThatWasNeverSpentFailsTheEndpoint) {
  sender_.on_control({.type = PacketType::active_credit});
  EXPECT_EQ(sink_.failure.status, Status::protocol_error);
}

class EagerReceiving : public ProtocolTest {
 protected:
  EagerReceiver<RecordingSink>::Credits credits_{runtime_};
  EagerReceiver<RecordingSink> receiver_{runtime_, sink_, credits_};
};

TEST_F(EagerReceiving, GrantsCreditOnceAQuarterOfTheBudgetIsFree) {
  const std::size_t eighth = receiver_.initial_credit() / 8;
  EXPECT_TRUE(receiver_.charge(eighth, true));
  EXPECT_TRUE(channel_.frames.empty());
  EXPECT_TRUE(receiver_.charge(eighth, true));
  EXPECT_EQ(take<Control>().bytes, 2 * eager_cost(eighth));
}

TEST_F(EagerReceiving, APeerThatOverspendsIsFailed) {
  EXPECT_TRUE(receiver_.charge(receiver_.initial_credit() - eager_cost(0), false));
  EXPECT_FALSE(receiver_.charge(0, false));
  EXPECT_EQ(sink_.failure.status, Status::protocol_error);
}

}  // namespace
}  // namespace keel::detail
