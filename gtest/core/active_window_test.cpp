// The window of active messages, at a receiver that has paused them.
#include "core/fixture.hpp"

namespace keel::detail::scripted {
namespace {

class PausedReceivers : public TwoPeers {
 protected:
  PausedReceivers() {
    worker.on_active(1, [this](const ActiveMessage&) { ++handled; });
    EXPECT_EQ(worker.pause_active(peer.endpoint), Status::ok);
  }

  /// The peer spends what `credits` of ACTIVE_CREDIT would give back.
  void spend(int credits) {
    for (int sent = 0; sent < credits * messages_per_credit; ++sent)
      peer.say(head_of(PacketType::eager_active, 1, header_bytes), Bytes(header_bytes));
  }

  static constexpr std::uint16_t header_bytes = 3072;
  static constexpr int messages_per_credit = active_credit_units / active_cost(header_bytes);
  int handled = 0;
};

TEST_F(PausedReceivers, KeepTheCreditBackUntilTheyResume) {
  spend(4);
  EXPECT_EQ(peer.unheard(), Types());
  EXPECT_EQ(worker.resume_active(peer.endpoint), Status::ok);
  EXPECT_EQ(peer.unheard(), Types(4, PacketType::active_credit));
}

TEST_F(PausedReceivers, FailAPeerThatIgnoresTheWindow) {
  spend(6);
  expect_failure(Status::protocol_error, "beyond its window");
  EXPECT_LT(handled, 5 * messages_per_credit);
}

TEST_F(PausedReceivers, SendNoCreditAfterTheirCloseAck) {
  spend(1);
  peer.say(Control{.type = PacketType::close});
  EXPECT_EQ(worker.resume_active(peer.endpoint), Status::ok);
  rig.run();
  EXPECT_EQ(peer.unheard(), (Types{PacketType::close, PacketType::close_ack}));
}

}  // namespace
}  // namespace keel::detail::scripted
