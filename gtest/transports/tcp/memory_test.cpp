// Whichever allocation fails, a lane delivers a whole prefix of what it took, and says why it ends.
#include "support/allocator.hpp"
#include "transports/tcp/rig.hpp"

namespace keel::detail::tcp {
namespace {

// It allocates nothing.
// NOLINTNEXTLINE(*-virtual-class-destructor): it is final
struct CountingSink final : LaneSink {
  void on_frame(ConstBytes frame) override {
    ++frames;
    is_intact &= std::ranges::equal(frame, expected.first(frame.size()));
  }
  void on_stream(StreamId /*stream*/, ConstBytes /*piece*/) override {}
  void on_writable() override {}
  void on_failure(const Error& error) override { status = error.status; }

  ConstBytes expected;
  std::unique_ptr<Lane> lane{};
  std::size_t frames = 0;
  bool is_intact = true;
  Status status = Status::ok;
};

bool transfer_despite(test::AllocationFault& shortage, ConstBytes frame) {
  constexpr std::size_t small_frames = 8;
  constexpr std::size_t all_frames = 80;
  const Node node;
  CountingSink sender;
  CountingSink receiver;
  receiver.expected = frame;
  const auto take = [&](std::unique_ptr<Lane> lane) {
    (receiver.lane = std::move(lane))->set_sink(receiver);
  };
  const auto port = node.transport->listen("127.0.0.1:0", take).value();
  sender.lane = node.transport->connect(to_routes(std::array{loopback(port->number())})[0]).value();
  sender.lane->set_sink(sender);

  std::size_t sent = 0;
  const TimePoint deadline = Reactor::now() + wait_limit;
  shortage.during([&] {
    while (receiver.frames < all_frames && sender.status == Status::ok &&
           Reactor::now() < deadline) {
      for (; sent < all_frames; ++sent) {
        const ConstBytes next = sent < small_frames ? frame.first(64) : frame;
        if (!sender.lane->try_send(next.first(8), std::array{next.subspan(8)}, next.size())) break;
      }
      node.reactor->poll();
    }
  });
  EXPECT_TRUE(receiver.is_intact);
  EXPECT_LE(receiver.frames, sent);
  if (receiver.frames != all_frames) {
    EXPECT_TRUE(shortage.has_fired());
    EXPECT_TRUE(sender.status == Status::limit_reached || receiver.status == Status::limit_reached);
  }
  return !testing::Test::HasFailure();
}

TEST(TcpMemory, EachFailedAllocationIsHarmlessOrEndsTheLaneWithLimitReached) {
  const Bytes frame = pattern(max_frame_bytes, 1);
  EXPECT_GT(test::fail_each_allocation(
                [&](test::AllocationFault& shortage) { return transfer_despite(shortage, frame); }),
            8);
}

}  // namespace
}  // namespace keel::detail::tcp
