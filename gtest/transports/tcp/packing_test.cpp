// Bursts share a write, lone frames do not wait, and what a lane has taken goes out by itself.
#include <filesystem>
#include <fstream>

#include "transports/tcp/rig.hpp"

namespace keel::detail::tcp {
namespace {

// The flusher's count of sleeps, or nothing if there is no flusher.
std::optional<std::string> flusher_sleeps() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(task.path() / "status");
    std::string line;
    if (!std::getline(status, line) || !line.ends_with("keel-tcp-flush")) continue;
    while (std::getline(status, line)) {
      if (line.starts_with("voluntary_ctxt_switches")) return line;
    }
  }
  return std::nullopt;
}

// Returns what the peer is to read.
Bytes send_burst(const RecordedLane& lane, std::size_t count) {
  const Bytes frame = pattern(16, count);
  std::size_t sent = 0;
  while (sent < count && lane.send(frame)) ++sent;
  EXPECT_EQ(sent, count);
  Bytes wire;
  while (sent-- != 0) append(wire, framed(frame));
  return wire;
}

TEST_F(TcpRawPeer, TwoFramesBetweenPollsAreWrittenAtOnceWithNoThread) {
  for (int round = 0; round < 200; ++round) {
    const Bytes wire = send_burst(lane(), 2);
    ASSERT_EQ(peer.read(wire.size()), wire);
    node.reactor->poll();
  }
  EXPECT_FALSE(flusher_sleeps());
}

TEST(TcpPacking, BurstIsPackedIntoFewWrites) {
  // This kind of socket keeps the writes apart, so that they can be counted.
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends.data()), 0);
  const Descriptor near = Descriptor::open([&] { return ends[0]; });
  const Descriptor far = Descriptor::open([&] { return ends[1]; });
  WriteSpace space;
  FrameWriter writer(space);
  writer.open(near.get());
  constexpr std::size_t frames = 4000;
  const Bytes frame = pattern(8, 1);
  for (std::size_t count = 0; count < frames; ++count) ASSERT_TRUE(writer.send(frame, {}, 8));
  ASSERT_TRUE(writer.flush());

  Bytes buffer(sizeof(Block));
  std::size_t writes = 0;
  std::size_t total_bytes = 0;
  for (ssize_t count = 0; (count = recv(far.get(), buffer.data(), buffer.size(), 0)) > 0;) {
    ++writes;
    total_bytes += static_cast<std::size_t>(count);
  }
  EXPECT_EQ(total_bytes, frames * 16);
  EXPECT_LT(writes, frames / 10);
}

TEST_F(TcpRawPeer, BurstGoesOutWhileItsSenderComputes) {
  for (std::size_t round = 0; round < 20; ++round) {
    const Bytes wire = send_burst(lane(), 100 + round);
    ASSERT_EQ(peer.read(wire.size()), wire);
  }
}

TEST_F(TcpRawPeer, FlusherParksWhenBurstsStopAndWakesForTheNext) {
  const auto deliver_burst = [&] {
    const Bytes wire = send_burst(lane(), 1000);
    return peer.read(wire.size()) == wire;
  };
  ASSERT_TRUE(deliver_burst());
  const TimePoint deadline = Reactor::now() + wait_limit;
  std::optional<std::string> before;
  do {
    ASSERT_LT(Reactor::now(), deadline);
    before = flusher_sleeps();
    ASSERT_FALSE(peer.is_ready(POLLIN, std::chrono::milliseconds(200)));
  } while (!before || flusher_sleeps() != before);
  EXPECT_TRUE(deliver_burst());
}

TEST_F(TcpRawPeer, WhatIsLeftBehindAFullSocketGoesOutWithNoFurtherCall) {
  for (const std::size_t frame_bytes : {std::size_t{1001}, max_frame_bytes}) {
    const Bytes wire = lane().fill(frame_bytes);
    EXPECT_TRUE(peer.read(wire.size()) == wire);
  }
}

TEST_F(TcpRawPeer, SleepingSenderWakesWhenThereIsRoom) {
  const Bytes wire = lane().fill(max_frame_bytes);
  std::jthread reader([&] { EXPECT_TRUE(peer.read(wire.size()) == wire); });
  EXPECT_TRUE(node.run_until([&] { return lane().writable; }));
  reader.join();
  node.settle();
  EXPECT_TRUE(lane().send(pattern(8, 1)));
}

TEST_F(TcpRawPeer, CloseSendsWhatWasTakenAndEndsInOrderDespiteUnreadInput) {
  peer.write(framed(pattern(30 * kib, 1)));
  node.reactor->sleep(Reactor::now() + wait_limit);
  const Bytes wire = send_burst(lane(), 100);
  lane().lane->close();
  EXPECT_EQ(peer.read(wire.size()), wire);
  ASSERT_TRUE(peer.is_ready(POLLIN, wait_limit));
  EXPECT_FALSE(peer.is_ready(0)) << "the connection was reset";
}

}  // namespace
}  // namespace keel::detail::tcp
