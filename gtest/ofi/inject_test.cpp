// An inject that has been accepted arrives, though its sender makes no further call.
#include <sys/resource.h>

#include <thread>

#include "ofi/rig.hpp"

namespace keel::test {
namespace {

constexpr std::size_t inject_bytes = 1984;

// `two` is on the pair's site, so waiting for it never drives the sender.
struct Sender {
  explicit Sender(const Node& receiver) : to(site.insert(receiver.name())) {}

  Site site;
  Node node = site.add_node();
  fi_addr_t to;
};

TEST_P(OfiPair, AFirstInjectIsRefusedUntilItCanLeave) {
  const Sender sender(two);
  ssize_t result = fi_tinject(sender.node.endpoint, "a", 1, sender.to, 1);
  EXPECT_EQ(result, -FI_EAGAIN);
  for (; result == -FI_EAGAIN; result = fi_tinject(sender.node.endpoint, "a", 1, sender.to, 1)) {
    EXPECT_TRUE(two.is_quiet());
  }
  must(result);
  EXPECT_EQ(peek_until_found(two, 1).len, 1U);
}

TEST_P(OfiPair, AnInjectToAPeerThatComputesIsAcceptedInTheEndAndArrives) {
  const Sender sender(two);
  retry([&] { return fi_tinject(sender.node.endpoint, "a", 1, sender.to, 1); });
  EXPECT_EQ(peek_until_found(two, 1).len, 1U);
}

TEST_P(OfiPair, ABurstOfInjectsOfEveryKindArrivesWithNoFurtherCall) {
  constexpr std::uint64_t rounds = 3000;  // more than any credit or buffer takes at first
  const Sender sender(two);
  send_confirmed(sender.node, sender.to, two);
  Data memory(8 + inject_bytes);
  site->add_region(memory.data(), memory.size(), 5);
  fid_ep* const from = sender.node.endpoint;
  const std::uint64_t operand = 1;
  for (std::uint64_t round = 0; round < rounds; ++round) {
    const Data data = patterned(inject_bytes, static_cast<unsigned>(round));
    must(fi_tinjectdata(from, data.data(), data.size(), round, sender.to, 1));
    must(fi_inject_write(from, data.data(), data.size(), sender.to, 8, 5));
    must(fi_inject_atomic(from, &operand, 1, sender.to, 0, 5, FI_UINT64, FI_SUM));
  }
  Data buffer(inject_bytes);
  for (std::uint64_t round = 0; round < rounds; ++round) {
    must(receive_with(two, 1, 0, nullptr, &buffer));
    ASSERT_EQ(two.succeed().data, round);
    ASSERT_EQ(buffer, patterned(inject_bytes, static_cast<unsigned>(round)));
  }
  must(fi_cntr_wait(two.counter, 2 * rounds, wait_limit_ms));
  EXPECT_EQ(memory[0] + 256U * memory[1], rounds);
  EXPECT_EQ(Data(memory.begin() + 8, memory.end()), buffer);
}

TEST_P(OfiPair, AnInjectThatWaitsBehindALargeWriteArrivesWithNoFurtherCall) {
  const Data sent = patterned(rendezvous_bytes);
  const Sender sender(two);
  send_confirmed(sender.node, sender.to, two);
  Data memory(sent.size());
  site->add_region(memory.data(), memory.size(), 5);
  must(fi_write(sender.node.endpoint, sent.data(), sent.size(), nullptr, sender.to, 0, 5, nullptr));
  must(fi_tinject(sender.node.endpoint, nullptr, 0, sender.to, 1));
  peek_until_found(two, 1);
  EXPECT_EQ(memory, sent);
}

TEST_P(OfiPair, TheProgressThreadHandsTheLockBackAfterEachInject) {
  const Sender sender(two);
  send_confirmed(sender.node, sender.to, two);
  Data memory(rendezvous_bytes);
  site->add_region(memory.data(), memory.size(), 5);
  const Data sent = patterned(rendezvous_bytes);
  for (std::uint64_t round = 0; round < 20; ++round) {
    must(fi_write(sender.node.endpoint, sent.data(), sent.size(), nullptr, sender.to, 0, 5,
                  nullptr));
    must(fi_tinjectdata(sender.node.endpoint, nullptr, 0, round, sender.to, 1));
    must(receive_with(two, 1, 0, nullptr));
    EXPECT_EQ(two.succeed().data, round);
    sender.node.succeed();
  }
}

TEST_P(OfiPair, WaitsAndClosingWorkWithNoFreeDescriptor) {
  constexpr std::uint64_t rounds = 500;
  Sender sender(two);
  send_confirmed(sender.node, sender.to, two);
  const Data data(inject_bytes);
  rlimit before{};
  must(getrlimit(RLIMIT_NOFILE, &before));
  const rlimit none{0, before.rlim_max};
  must(setrlimit(RLIMIT_NOFILE, &none));
  fi_cq_tagged_entry entry{};
  EXPECT_EQ(fi_cq_sread(sender.node.queue, &entry, 1, nullptr, 5), -FI_EAGAIN);
  for (std::uint64_t round = 0; round < rounds; ++round) {
    EXPECT_EQ(fi_tinject(sender.node.endpoint, data.data(), data.size(), sender.to, 1), 0);
    EXPECT_EQ(receive_with(two, 1, 0, nullptr), 0);
  }
  std::jthread closer([&] { sender.site.close(sender.node.endpoint->fid); });
  for (std::uint64_t round = 0; round < rounds; ++round) EXPECT_EQ(two.next().olen, data.size());
  closer.join();
  must(setrlimit(RLIMIT_NOFILE, &before));
}

}  // namespace
}  // namespace keel::test
