// The memory that a flood, a long scatter-gather list or a closed peer has used is freed again.
#include "promise/workers.hpp"
#include "support/allocator.hpp"

namespace keel::test {
namespace {

class Footprint : public Workers {
 protected:
  static constexpr std::size_t flood_count = 50'000;
  static constexpr std::size_t slack_bytes = std::size_t{2} << 20;  // a flood takes 20 times that

  void SetUp() override {
    std::tie(to_receiver, from_sender) = connect_pair(sender, receiver);
    before = allocated_bytes();
  }
  void flood(std::size_t messages) {
    for (std::size_t each = 0; each < messages; ++each) {
      sender.on_complete(sender.send(to_receiver, each, {}), [](const Completion&) {});
    }
  }
  [[nodiscard]] bool is_back() const { return allocated_bytes() < before + slack_bytes; }

  Worker& sender = add_worker();
  Worker& receiver = add_worker(
      {{"unexpected_messages", std::to_string(flood_count)}, {"unexpected_bytes", "1MiB"}});
  Endpoint to_receiver{};
  Endpoint from_sender{};
  std::size_t before = 0;
};
KEEL_ON_EACH_TRANSPORT(Footprint);

TEST_P(Footprint, AFloodLeavesNothingOnceItsEndpointHasFailed) {
  flood(flood_count + 1);
  EXPECT_FALSE(is_back());
  drive_until([&] { return receiver.info(from_sender)->error.status == Status::limit_reached; });
  const std::uint64_t whole_count = count(receiver, "unexpected_bytes") / 256;
  EXPECT_EQ(count(receiver, "messages"), whole_count + 16384);
  EXPECT_EQ(status(receiver, receiver.close(from_sender)), Status::limit_reached);
  drive_until([&] { return is_back(); });
}

TEST_P(Footprint, AFloodLeavesNothingOnceItHasBeenReceived) {
  flood(flood_count);
  drive_until([&] { return count(receiver, "messages") == flood_count; });
  EXPECT_FALSE(is_back());
  for (std::size_t tag = flood_count; tag-- > 0;) {
    ASSERT_EQ(status(receiver, receiver.receive({.tag = tag}, {})), Status::ok);
  }
  drive_until([&] { return is_back(); });
}

TEST_P(Footprint, AForcedCloseDropsTheMessagesThatAreNotClaimed) {
  for (const bool has_failed : {false, true}) {
    for (const std::size_t size : {std::size_t{8}, std::size_t{9}, large_bytes, std::size_t{10}}) {
      sender.on_complete(sender.send(to_receiver, 1, buffer(size)), [](const Completion&) {});
    }
    drive_until([&] { return count(receiver, "messages") == 4; });
    const Claim claim = receiver.claim({.tag = 1}).value()->claim;
    if (has_failed) {
      EXPECT_EQ(status(sender, sender.close(to_receiver, {.force = true})), Status::ok);
      drive_until([&] { return receiver.info(from_sender)->state == EndpointState::failed; });
    }
    EXPECT_EQ(status(receiver, receiver.close(from_sender, {.force = true})), Status::ok);
    EXPECT_EQ(count(receiver, "messages"), 1U);
    EXPECT_EQ(status(receiver, receiver.receive(claim, buffer(8))), Status::ok);
    EXPECT_EQ(count(receiver, "endpoints") + count(receiver, "unexpected_bytes"), 0U);
    (void)status(sender, sender.close(to_receiver, {.force = true}));
    std::tie(to_receiver, from_sender) = connect_pair(sender, receiver);
  }
}

TEST_P(Footprint, ARequestDoesNotKeepItsList) {
  Bytes& memory = buffer(10'000);
  std::vector<MutableBytes> list;
  for (std::byte& each : memory) list.emplace_back(&each, 1);
  before = allocated_bytes();
  std::vector<Request> receives(100);
  for (Request& each : receives) each = receiver.receive({.tag = 1}, list);
  EXPECT_FALSE(is_back());
  for (std::size_t index = 0; index < receives.size(); ++index) {
    ASSERT_EQ(status(sender, sender.send(to_receiver, 1, {memory.data(), index % 2})), Status::ok);
    ASSERT_EQ(status(receiver, receives[index]), Status::ok);
  }
  EXPECT_TRUE(is_back());
}

}  // namespace
}  // namespace keel::test
