// A receiver that pauses an endpoint gets one window of active messages, and its sender then waits.
#include "promise/workers.hpp"

namespace keel::test {
namespace {

class BackPressure : public Workers {
 protected:
  // Each message takes 4 of the window's 16,384.
  static constexpr std::size_t header_bytes = 3072;
  static constexpr std::uint64_t window = 4096;
  static constexpr std::uint64_t held_back = 10;

  /// Pauses a new pair of workers, and sends more than the window.
  void overfill(const SendOptions& options = {}) {
    workers.clear();
    sender = &add_worker();
    receiver = &add_worker();
    std::tie(there, back) = connect_pair(*sender, *receiver);
    handled = 0;
    receiver->on_active(
        1, [this](const ActiveMessage& active) { EXPECT_EQ(active.message.immediate, handled++); });
    EXPECT_EQ(receiver->pause_active(back), Status::ok);
    const Bytes header(header_bytes);
    SendOptions numbered = options;
    for (std::uint64_t index = 0; index < window + held_back; ++index) {
      numbered.immediate = index;
      sender->release(sender->send_active(there, 1, header, {}, numbered));
    }
    drive_until([&] { return handled >= window; });
    // Any credit would arrive before this message.
    EXPECT_EQ(status(*receiver, receiver->send(back, 1, {})), Status::ok);
    EXPECT_EQ(status(*sender, sender->receive({.tag = 1}, {})), Status::ok);
    sender->progress();
    EXPECT_EQ(count(*sender, "messages_sent"), window);
    EXPECT_EQ(count(*sender, "queued_sends"), held_back);
  }

  Worker* sender = nullptr;
  Worker* receiver = nullptr;
  Endpoint there = Endpoint::none;
  Endpoint back = Endpoint::none;
  std::uint64_t handled = 0;
};
KEEL_ON_EACH_TRANSPORT_AND_VERBS(BackPressure);

TEST_P(BackPressure, EagerAndRendezvousMessagesWaitInOrderUntilTheReceiverResumes) {
  for (const bool is_rendezvous : {false, true}) {
    overfill({.synchronous = is_rendezvous});
    EXPECT_EQ(count(*sender, "credit_stalls"), 1U);
    EXPECT_EQ(count(*receiver, "paused"), 1U);
    const Request withdrawn = sender->send_active(there, 1, {}, {});
    const Request tagged = sender->send(there, 2, {});
    EXPECT_EQ(sender->cancel(withdrawn), Status::ok);
    EXPECT_EQ(status(*sender, withdrawn), Status::cancelled);
    EXPECT_EQ(sender->test(tagged).status, Status::pending);

    EXPECT_EQ(receiver->resume_active(back), Status::ok);
    EXPECT_EQ(status(*receiver, receiver->receive({.tag = 2}, {})), Status::ok);
    EXPECT_EQ(handled, window + held_back);
    EXPECT_EQ(count(*receiver, "paused"), 0U);
  }
}

TEST_P(BackPressure, TheSendersCloseWaitsAndTheReceiversCloseResumes) {
  overfill();
  const Request senders = sender->close(there);
  sender->progress();
  EXPECT_EQ(sender->test(senders).status, Status::pending);
  const Request receivers = receiver->close(back);
  receiver->pause_active(back);  // it is too late for that
  EXPECT_EQ(status(*receiver, receivers), Status::ok);
  EXPECT_EQ(status(*sender, senders), Status::ok);
  EXPECT_EQ(handled, window + held_back);
}

TEST_P(BackPressure, TheEndOfAPausedReceiverFailsWhatWaits) {
  overfill();
  *receiver = Worker();
  drive_until([&] { return count(*sender, "requests") == 0; });
  EXPECT_EQ(count(*sender, "released_failures"), held_back);
}

}  // namespace
}  // namespace keel::test
