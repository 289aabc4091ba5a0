// Short frames may go by the mailbox, and keep their place among those in the ring.
#include "transports/shm/mailbox.hpp"

#include <random>

#include "transports/shm/rig.hpp"

namespace keel::detail::shm {
namespace {

TEST(ShmMailbox, ADialogueOfShortFramesLeavesTheRingsAlone) {
  Node server;
  const RawDialer dialer(server);
  Mailbox mailbox(dialer.segment.outgoing.control().mailbox, Side::dialer);
  End& end = server.accept();
  for (std::size_t size_bytes = header_bytes; size_bytes <= Mailbox::most_bytes; ++size_bytes) {
    const Bytes question = pattern(size_bytes, 1);
    std::ranges::copy(question, mailbox.content());
    mailbox.publish(control_bytes, size_bytes);
    server.reactor->poll();
    ASSERT_EQ(std::exchange(end.frames, {}), std::deque{question});

    ASSERT_TRUE(end.send(pattern(size_bytes, 2)));
    const Header header = Header::unpack(mailbox.peek(control_bytes));
    ASSERT_TRUE(mailbox.is_mail(header, control_bytes));
    Mailbox::Content answer;
    mailbox.take(header, answer);
    ASSERT_TRUE(is_pattern(std::span(answer).first(header.size_bytes), 2));
  }
  EXPECT_EQ(dialer.segment.incoming.header(control_bytes), 0U);
}

TEST(ShmMailbox, FramesBothWaysKeepTheirOrder) {
  Pair pair;
  pair.client.settle();
  std::mt19937_64 random(1);
  const std::array nodes{&pair.client, &pair.server};
  const std::array ends{&pair.near, &pair.far};
  std::array<std::deque<Bytes>, 2> sent;
  const auto send = [&](std::size_t side) {
    Bytes frame = pattern(header_bytes + random() % 160, random());
    if (ends.at(side)->send(frame)) sent.at(side).push_back(std::move(frame));
  };
  // Some answers are written while the question is still being delivered.
  pair.far.after_frame = [&] {
    if (random() % 4 == 0) send(1);
  };
  for (int step = 0; step < 40'000; ++step) {
    const std::size_t side = random() % 2;
    if (random() % 2 == 0) {
      send(side);
    } else {
      nodes.at(side)->reactor->poll();
    }
  }
  pair.server.settle();
  pair.client.settle();
  EXPECT_TRUE(pair.far.frames == sent[0]);
  EXPECT_TRUE(pair.near.frames == sent[1]);
}

TEST(ShmMailbox, MailWakesASleeperAndOutlivesItsSender) {
  Pair pair;
  pair.client.settle();
  pair.server.settle();
  ASSERT_TRUE(pair.near.send(pattern(16, 1)));
  EXPECT_TRUE(pair.server.is_woken());
  pair.near.lane->close();
  EXPECT_TRUE(is_error(pair.server.failure_of(pair.far), Status::peer_failed));
  EXPECT_EQ(pair.far.frames, std::deque{pattern(16, 1)});
}

TEST(ShmMailbox, MailOfAnImpossibleSizeFailsTheLane) {
  Node server;
  for (const std::size_t size_bytes : {std::size_t{0}, Mailbox::most_bytes + 1, max_frame_bytes}) {
    const RawDialer dialer(server);
    Mailbox(dialer.segment.outgoing.control().mailbox, Side::dialer)
        .publish(control_bytes, size_bytes);
    const End& end = server.accept();
    EXPECT_TRUE(is_error(server.failure_of(end), Status::protocol_error, "damaged"));
    EXPECT_TRUE(end.frames.empty());
  }
}

}  // namespace
}  // namespace keel::detail::shm
