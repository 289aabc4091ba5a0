// The orders that the provider promises, for accesses of any size, and `FI_FENCE`.
#include "ofi/rig.hpp"

namespace keel::test {
namespace {

constexpr std::array<std::size_t, 5> ordered_sizes{1984, 1985, 20'000, 70'000, 4 << 20};

TEST_P(OfiPair, ASendOrAWriteAtTheTargetShowsThatAnEarlierWriteHasLanded) {
  Data memory(ordered_sizes.back() + 1);
  site->add_region(memory.data(), memory.size(), 5);
  unsigned seed = 0;
  for (const std::size_t size_bytes : ordered_sizes) {
    for (const bool by_send : {false, true}) {
      const Data sent = patterned(size_bytes, ++seed);
      must(fi_write(one.endpoint, sent.data(), size_bytes, nullptr, two.address, 1, 5, nullptr));
      if (by_send) must(receive_with(two, 1, 0, nullptr));
      must(by_send ? send_with(one, two.address, 1, 0)
                   : fi_writedata(one.endpoint, "x", 1, nullptr, 1, two.address, 0, 5, nullptr));
      two.succeed();
      EXPECT_TRUE(std::equal(sent.begin(), sent.end(), &memory[1])) << size_bytes;
      for (int each = 0; each < 2; ++each) one.succeed();
    }
  }
}

TEST_P(OfiPair, ReadsAndWritesOfTheSameBytesTakeEffectInTheOrderPosted) {
  Data memory(ordered_sizes.back());
  site->add_region(memory.data(), memory.size(), 5);
  for (const std::size_t size_bytes : ordered_sizes) {
    const Data first = patterned(size_bytes, 1);
    const Data second = patterned(size_bytes, 2);
    const unsigned char zero = 0;
    Data after_first(size_bytes);
    Data after_all(size_bytes);
    fid_ep* const from = one.endpoint;
    must(fi_write(from, first.data(), size_bytes, nullptr, two.address, 0, 5, nullptr));
    must(fi_read(from, after_first.data(), size_bytes, nullptr, two.address, 0, 5, nullptr));
    must(fi_write(from, &zero, 1, nullptr, two.address, size_bytes - 1, 5, nullptr));
    must(fi_write(from, first.data(), size_bytes, nullptr, two.address, 0, 5, nullptr));
    must(fi_write(from, second.data(), size_bytes, nullptr, two.address, 0, 5, nullptr));
    must(fi_atomic(from, &zero, 1, nullptr, two.address, size_bytes - 1, 5, FI_UINT8,
                   FI_ATOMIC_WRITE, nullptr));
    must(fi_read(from, after_all.data(), size_bytes, nullptr, two.address, 0, 5, nullptr));
    for (int each = 0; each < 7; ++each) one.succeed();
    Data expected = second;
    expected.back() = 0;
    EXPECT_TRUE(after_first == first) << size_bytes;
    EXPECT_TRUE(after_all == expected) << size_bytes;
  }
}

TEST_P(OfiPair, LargeWritesThatRunSideBySideAreReportedInOrder) {
  const Data sent = patterned(8 << 20);
  Data memory(sent.size() + 4 * rendezvous_bytes);
  site->add_region(memory.data(), memory.size(), 5);
  send_confirmed(one, two.address, two);
  std::vector<std::size_t> sizes{sent.size(), 70'000, rendezvous_bytes, 70'000};
  for (std::size_t index = 0, offset = 0; index < sizes.size(); offset += sizes[index++]) {
    must(fi_writedata(one.endpoint, sent.data(), sizes[index], nullptr, index, two.address, offset,
                      5, nullptr));
  }
  for (std::size_t index = 0; index < sizes.size(); ++index) EXPECT_EQ(two.succeed().data, index);
}

// MPICH sends its one-sided calls untagged, and programs expect a later barrier to cover them.
TEST_P(OfiPair, AMessageForAMultiReceiveIsReportedWithALaterTaggedOne) {
  Site far;
  const Node sender = far.add_node();
  const fi_addr_t to = far.insert(two.name());
  send_confirmed(sender, to, two);
  Data buffer(1000);
  must(post_multi_receive(two, buffer));
  must(receive_with(two, 1, 0, nullptr));
  must(fi_inject(sender.endpoint, "a", 1, to));
  must(fi_tinject(sender.endpoint, nullptr, 0, to, 1));
  EXPECT_EQ(two.succeed().op_context, &buffer);
  EXPECT_EQ(two.succeed().tag, 1U);
}

TEST_P(OfiPair, AFenceWaitsForAllEarlierTransfersToItsPeerAlone) {
  const Node sender = add_unordered_node(*site);
  const Data sent = patterned(rendezvous_bytes);
  Data buffer(sent.size());
  Data flag(1);
  site->add_region(flag.data(), 1, 5);
  must(fi_tsend(sender.endpoint, sent.data(), sent.size(), nullptr, two.address, 1, nullptr));
  must(write_with(sender, two.address, patterned(1), {{0, 1, 5}}, FI_FENCE | FI_REMOTE_CQ_DATA));
  must(send_with(sender, two.address, 2, 0));
  peek_until_found(two, 1);
  send_confirmed(sender, one.address, one);
  EXPECT_EQ(peek(two, 2, 0, nullptr).err, FI_ENOMSG);
  EXPECT_EQ(flag, Data(1));

  must(receive_with(two, 1, 0, &buffer, &buffer));
  EXPECT_EQ(two.succeed().op_context, &buffer);
  EXPECT_EQ(two.succeed().data, 9U);
  EXPECT_EQ(flag, patterned(1));
  peek_until_found(two, 2);
}

TEST_P(OfiPair, WhatAFenceHoldsBackCanBeCancelledAndFailsWithItsPeer) {
  Site far;
  const Node target = far.add_node();
  const fi_addr_t address = site->insert(target.name());
  send_confirmed(one, address, target);
  const Data sent = patterned(rendezvous_bytes);
  int cancelled = 0;
  must(fi_tsend(one.endpoint, sent.data(), sent.size(), nullptr, address, 1, nullptr));
  must(write_with(one, address, sent, {{0, sent.size(), 5}}, FI_FENCE));
  must(fi_tsend(one.endpoint, nullptr, 0, nullptr, address, 2, &cancelled));
  must(fi_cancel(&one.endpoint->fid, &cancelled));
  const Outcome outcome = one.next();
  EXPECT_EQ(std::tuple(outcome.err, outcome.op_context), std::tuple(FI_ECANCELED, &cancelled));
  far.close(target.endpoint->fid);
  for (int each = 0; each < 2; ++each) EXPECT_NE(one.next().err, 0);
  EXPECT_TRUE(one.is_quiet());
}

// Before the connection is open, nobody knows which writes will be eager.
TEST_P(OfiPair, FirstWritesToAPeerAreReportedInOrder) {
  const Data sent = patterned(4 << 20);
  Data memory(sent.size() + 4096);
  site->add_region(memory.data(), memory.size(), 5);
  must(fi_writedata(one.endpoint, sent.data(), sent.size(), nullptr, 1, two.address, 4096, 5,
                    nullptr));
  must(fi_writedata(one.endpoint, sent.data(), 4096, nullptr, 2, two.address, 0, 5, nullptr));
  for (const std::uint64_t data : {1, 2}) EXPECT_EQ(two.succeed().data, data);
}

TEST_P(OfiPair, ClosingSendsAnInjectOnlyWithTheWritesBeforeIt) {
  const Data sent = patterned(rendezvous_bytes);
  std::array<Data, 3> memories{Data(sent.size()), Data(sent.size()), Data(1)};
  for (std::uint64_t key = 0; key < 3; ++key) {
    site->add_region(memories[key].data(), memories[key].size(), key);
  }
  send_confirmed(one, two.address, two);
  for (const std::uint64_t key : {0, 1}) {
    must(fi_write(one.endpoint, sent.data(), sent.size(), nullptr, two.address, 0, key, nullptr));
  }
  must(fi_inject_write(one.endpoint, sent.data(), 1, two.address, 0, 2));
  site->close(one.endpoint->fid);
  EXPECT_TRUE(memories == (std::array<Data, 3>{sent, sent, patterned(1)}));
}

}  // namespace
}  // namespace keel::test
