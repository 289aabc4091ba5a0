// A bond puts a flow in order however its lanes bring it, and fails for what no honest peer sends.
#include <gtest/gtest.h>

#include "core/bond_rig.hpp"
#include "core/rig.hpp"
#include "support/allocator.hpp"
#include "support/checks.hpp"

namespace keel::detail::scripted {
namespace {

void expect_protocol_error(const std::vector<Bytes>& frames, std::string_view words) {
  BareBond bond;
  for (const Bytes& frame : frames) {
    ASSERT_FALSE(bond.recorder.failure) << words;
    bond.wires[0]->sink->on_frame(frame);
  }
  EXPECT_TRUE(
      test::is_error(bond.recorder.failure.value_or(Error()), Status::protocol_error, words));
  EXPECT_TRUE(bond.wires[0]->closed);
}

TEST(BondInput, WhatNoHonestPeerSendsFailsTheBond) {
  const Bytes message = frame_of(head_of(PacketType::eager_tag, 1));
  expect_protocol_error({Bytes()}, "an empty frame");
  expect_protocol_error({frame_of(BondControl{.type = PacketType::ack, .received = 1})},
                        "an ACK for more");
  expect_protocol_error({frame_of(BondControl{.type = PacketType::ack}, Bytes(1))}, "wrong size");
  expect_protocol_error({frame_of(Seek{.position = UINT64_MAX})}, "more than it may");
  expect_protocol_error({frame_of(Seek{.position = 2 * flow_window_bytes}), message},
                        "more than it may");
  expect_protocol_error({frame_of(Seek{.flags = Seek::padding}), message}, "no place");
}

TEST(BondInput, APeerCannotFillTheReorderQueueWithScatteredBytes) {
  BareBond bond;
  const Bytes piece(1);
  for (std::uint64_t position = 2; !bond.recorder.failure; position += 2) {
    ASSERT_LT(position, 1'000'000);
    bond.wires[0]->sink->on_frame(frame_of(Seek{.position = position}));
    if (!bond.recorder.failure) bond.wires[0]->sink->on_stream({}, piece);
  }
  EXPECT_EQ(bond.recorder.failure.value_or(Error()).status, Status::protocol_error);
}

TEST(BondInput, OverlappingPiecesInAnyOrderGiveTheFlowOnce) {
  const Bytes flow = pattern(2000);
  for (std::uint32_t seed = 1; seed <= 200; ++seed) {
    std::minstd_rand random(seed);
    BareBond bond;
    bond.join(1, 0);
    while (bond.received() < flow.size()) {
      const std::size_t start = random() % 8 == 0 ? bond.received() : random() % flow.size();
      const std::size_t size_bytes = std::min(1 + random() % 100, flow.size() - start);
      LaneSink& lane = *bond.wires[random() % 2]->sink;
      lane.on_frame(frame_of(Seek{.position = start}));
      lane.on_stream({}, std::span(flow).subspan(start, size_bytes));
    }
    ASSERT_TRUE(bond.recorder.flow == flow) << "seed " << seed;
  }
}

TEST(BondInput, RepeatedFramesInAnyOrderAreEachDeliveredOnce) {
  constexpr std::size_t frame_count = 30;
  const auto frame_at = [](std::size_t index) {
    return frame_of(head_of(PacketType::eager_tag, index));
  };
  Bytes flow;
  for (std::size_t index = 0; index < frame_count; ++index) append(flow, frame_at(index));
  for (std::uint32_t seed = 1; seed <= 200; ++seed) {
    std::minstd_rand random(seed);
    BareBond bond;
    bond.join(1, 0);
    while (bond.received() < flow.size()) {
      const std::size_t index = random() % frame_count;
      LaneSink& lane = *bond.wires[random() % 2]->sink;
      lane.on_frame(frame_of(Seek{.position = index * sizeof(MessageHead)}));
      lane.on_frame(frame_at(index));
    }
    ASSERT_TRUE(bond.recorder.flow == flow) << "seed " << seed;
  }
}

TEST(BondReplay, AStreamResumesAtThePlaceThatThePeerHasReached) {
  const Bytes payload = pattern(1000);
  const ConstBytes piece = payload;
  BareBond bond;
  ASSERT_EQ(bond.try_stream_at(StreamId{7}, 5000, {&piece, 1}), payload.size());
  bond.wires[0]->sink->on_failure({Status::peer_failed, "the script has cut it"});
  bond.join(0, 300);
  Wire& wire = *bond.wires[1];
  const Seek seek{.chunk_bytes = 700, .position = 300, .stream_offset = 5300};
  EXPECT_EQ(std::ranges::count(wire.frames, frame_of(seek)), 1);
  EXPECT_TRUE(std::ranges::equal(wire.streams[StreamId{7}], piece.subspan(300)));
}

TEST(BondReplay, BytesOfAContextsRegionAreReplayedAlsoAfterItHasGone) {
  Bytes region = pattern(1000);
  const ConstBytes piece = region;
  MemoryMutex lender;
  BareBond bond;
  ASSERT_EQ(bond.try_stream_at(StreamId{7}, 0, {&piece, 1}, {.lender = &lender}), region.size());
  lender.recall_loans(region);
  std::ranges::fill(region, std::byte{0});
  bond.wires[0]->sink->on_failure({Status::peer_failed, "the script has cut it"});
  bond.join(0, 0);
  EXPECT_TRUE(bond.wires[1]->streams[StreamId{7}] == pattern(1000));
}

TEST(ReplayLog, ItReusesItsMemory) {
  struct Owner final : ReplayLog::Owner {
    void on_out_of_memory() noexcept override {}
  } owner;
  BondResources resources;
  ReplayPool& pool = resources.commons.replay_pool;
  ReplayLog log(pool, owner);
  const Bytes head(24);
  const auto fill_and_free = [&] {
    const std::size_t before = test::allocation_count();
    while (log.end() - log.acknowledged() < 2 << 20) {
      if (!log.has_room(head.size())) require(log.make_room(head.size()), "no room");
      log.add_frame(head, {}, head.size());
    }
    log.acknowledge(log.end());
    return test::allocation_count() - before;
  };
  EXPECT_GT(fill_and_free(), 0);
  EXPECT_EQ(fill_and_free(), 0);
  EXPECT_EQ(pool.kept_bytes(), 0);
  EXPECT_EQ(pool.trim(), 0) << "it has been used since the last call";
  EXPECT_GE(pool.trim(), 2 << 20);
}

}  // namespace
}  // namespace keel::detail::scripted
