// Reads, writes and atomics through libfabric.
#include "ofi/rig.hpp"

namespace keel::test {
namespace {

TEST_P(OfiPair, WritesAndReadsOfEverySizeMoveTheirBytesAndAreCounted) {
  Data memory(rendezvous_bytes + 3);
  site->add_region(memory.data(), memory.size(), 5);
  std::uint64_t count = 0;
  for (const std::size_t size_bytes :
       {std::size_t{0}, std::size_t{1984}, std::size_t{1985}, rendezvous_bytes}) {
    const Data sent = patterned(size_bytes, static_cast<unsigned>(count));
    must(fi_writedata(one.endpoint, sent.data(), size_bytes, nullptr, 77, two.address, 3, 5,
                      nullptr));
    const Outcome notice = two.succeed();
    EXPECT_EQ(
        std::tuple(notice.flags, notice.data, notice.len, notice.source),
        std::tuple(FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, 77, size_bytes, one.address));
    EXPECT_EQ(Data(&memory[3], &memory[3] + size_bytes), sent);
    EXPECT_EQ(one.succeed().flags, FI_RMA | FI_WRITE);

    Data back(size_bytes);
    const std::size_t half = size_bytes / 2;
    const std::array<iovec, 2> halves{
        {{back.data(), half}, {back.data() + half, size_bytes - half}}};
    must(fi_readv(one.endpoint, halves.data(), nullptr, 2, two.address, 3, 5, nullptr));
    EXPECT_EQ(one.succeed().flags, FI_RMA | FI_READ);
    EXPECT_EQ(back, sent);
    count += 2;
    EXPECT_EQ(fi_cntr_wait(two.counter, count, wait_limit_ms), 0);
    EXPECT_EQ(fi_cntr_read(one.counter), count);
  }
  EXPECT_TRUE(two.is_quiet());
}

TEST_P(OfiPair, BadAccessesFailAtTheInitiatorAndAReusedKeyLeadsToTheNewRegion) {
  Data old_memory(rendezvous_bytes);
  Data new_memory(8);
  const Data sent = patterned(rendezvous_bytes);
  const auto write = [&](std::size_t size_bytes, std::uint64_t offset) {
    must(fi_write(one.endpoint, sent.data(), size_bytes, nullptr, two.address, offset, 5, nullptr));
    return one.next().err;
  };
  fid_mr* region = site->add_region(old_memory.data(), old_memory.size(), 5, FI_REMOTE_WRITE);
  fid_mr* twin = nullptr;
  EXPECT_EQ(fi_mr_reg(site->domain, &twin, 1, FI_REMOTE_READ, 0, 5, 0, &twin, nullptr), -FI_ENOKEY);
  EXPECT_EQ(write(rendezvous_bytes, 1), FI_EACCES);
  EXPECT_EQ(write(8, UINT64_MAX - 3), FI_EACCES);
  must(fi_read(one.endpoint, new_memory.data(), 8, nullptr, two.address, 0, 5, nullptr));
  EXPECT_EQ(one.next().err, FI_EACCES);
  site->close(region->fid);
  EXPECT_EQ(write(8, 0), FI_EKEYREJECTED);
  site->add_region(new_memory.data(), new_memory.size(), 5);
  EXPECT_EQ(write(8, 0), 0);
  EXPECT_EQ(new_memory, patterned(8));
  EXPECT_EQ(old_memory, Data(rendezvous_bytes));
}

TEST_P(OfiPair, ClosingARegionEndsTheReadOfAPeerThatHasStopped) {
  Site far;
  const Node reader = far.add_node();
  Data memory = patterned(rendezvous_bytes);
  Data buffer(rendezvous_bytes);
  fid_mr* region = site->add_region(memory.data(), memory.size(), 5);
  const fi_addr_t owner = far.insert(two.name());
  must(fi_read(reader.endpoint, buffer.data(), 8, nullptr, owner, 0, 5, nullptr));
  while (reader.is_quiet()) EXPECT_TRUE(two.is_quiet());
  reader.succeed();
  must(fi_read(reader.endpoint, buffer.data(), buffer.size(), nullptr, owner, 0, 5, nullptr));
  retry([&] { return fi_injectdata(reader.endpoint, nullptr, 0, 1, owner); });
  EXPECT_TRUE(reader.is_quiet());
  must(fi_recv(two.endpoint, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
  two.succeed();  // so the read is being served
  retry(
      [&] { return fi_inject_write(two.endpoint, nullptr, 0, site->insert(reader.name()), 0, 0); });
  site->close(region->fid);
  memory = Data();
  EXPECT_EQ(two.next().err, FI_ECONNABORTED);
  EXPECT_EQ(reader.next().err, FI_ECONNRESET);
}

TEST_P(OfiPair, AtomicsApplyInOrderToEveryElement) {
  struct {
    std::array<std::int8_t, 3> bytes{127, -1, 5};
    double real = 1.5;
    std::uint64_t word = 0xf0;
  } memory;
  site->add_region(&memory, sizeof memory, 5);
  const std::array<std::int8_t, 3> ones{1, 1, 1};
  std::array<std::int8_t, 3> earlier{};
  retry([&] {
    return fi_inject_atomic(one.endpoint, ones.data(), 3, two.address, 0, 5, FI_INT8, FI_SUM);
  });
  must(fi_fetch_atomic(one.endpoint, ones.data(), 3, nullptr, earlier.data(), nullptr, two.address,
                       0, 5, FI_INT8, FI_MAX, nullptr));
  EXPECT_EQ(one.succeed().flags, FI_ATOMIC | FI_READ);
  EXPECT_EQ(earlier, (std::array<std::int8_t, 3>{-128, 0, 6}));
  EXPECT_EQ(memory.bytes, (std::array<std::int8_t, 3>{1, 1, 6}));

  double real = 4;
  must(fi_atomic(one.endpoint, &real, 1, nullptr, two.address, 8, 5, FI_DOUBLE, FI_PROD, nullptr));
  EXPECT_EQ(one.succeed().flags, FI_ATOMIC | FI_WRITE);
  must(fi_fetch_atomic(one.endpoint, nullptr, 1, nullptr, &real, nullptr, two.address, 8, 5,
                       FI_DOUBLE, FI_ATOMIC_READ, nullptr));
  one.succeed();
  EXPECT_EQ(real, 6);

  const auto swap = [&](fi_op op, std::uint64_t operand, std::uint64_t compare) {
    std::uint64_t result = 0;
    const std::uint64_t before = memory.word;
    must(fi_compare_atomic(one.endpoint, &operand, 1, nullptr, &compare, nullptr, &result, nullptr,
                           two.address, 16, 5, FI_UINT64, op, nullptr));
    one.succeed();
    EXPECT_EQ(result, before);
    return memory.word;
  };
  EXPECT_EQ(swap(FI_CSWAP, 1, 2), 0xf0U);
  EXPECT_EQ(swap(FI_MSWAP, 0x0f, 0x3c), 0xccU);
  EXPECT_EQ(swap(FI_CSWAP_LT, 9, 0xcb), 9U);
  EXPECT_EQ(swap(FI_CSWAP, 1, 9), 1U);

  std::size_t most = 0;
  EXPECT_EQ(fi_atomicvalid(one.endpoint, FI_DOUBLE, FI_BXOR, &most), -FI_EOPNOTSUPP);
  must(fi_atomicvalid(one.endpoint, FI_INT8, FI_SUM, &most));
  const Data many(most + 1);
  EXPECT_EQ(fi_atomic(one.endpoint, many.data(), most + 1, nullptr, two.address, 0, 5, FI_INT8,
                      FI_SUM, nullptr),
            -FI_EMSGSIZE);
}

TEST_P(OfiPair, OneAccessReachesSeveralRemotePieces) {
  Data first(rendezvous_bytes);
  Data second(8);
  site->add_region(first.data(), first.size(), 5);
  site->add_region(second.data(), second.size(), 6);
  for (const std::size_t size_bytes : {std::size_t{100}, rendezvous_bytes}) {
    const Data sent = patterned(size_bytes + 4, static_cast<unsigned>(size_bytes));
    const std::vector<fi_rma_iov> remote{{0, size_bytes, 5}, {4, 4, 6}};
    must(write_with(one, two.address, sent, remote, 0));
    one.succeed();
    EXPECT_TRUE(std::equal(sent.begin(), sent.end() - 4, first.begin()));
    EXPECT_TRUE(std::equal(sent.end() - 4, sent.end(), &second[4]));
    Data back(sent.size());
    const iovec local{back.data(), back.size()};
    const fi_msg_rma read{&local, nullptr, 1, two.address, remote.data(), 2, nullptr, 0};
    must(fi_readmsg(one.endpoint, &read, 0));
    one.succeed();
    EXPECT_EQ(back, sent);
  }
  // GPI-2 adds a notification to as much data as an inject may have.
  const std::size_t most = site->info->tx_attr->inject_size;
  must(write_with(one, two.address, patterned(most + 4), {{0, most, 5}, {0, 4, 6}}, FI_INJECT));
  one.succeed();
  const Data before = first;
  must(write_with(one, two.address, Data(8), {{0, 4, 5}, {6, 4, 6}}, 0));
  EXPECT_EQ(one.next().err, FI_EACCES);
  EXPECT_EQ(first, before);
  EXPECT_EQ(write_with(one, two.address, Data(9), {{0, 4, 5}, {0, 4, 6}}, 0), -FI_EINVAL);
  const std::vector<fi_rma_iov> too_many(site->info->tx_attr->rma_iov_limit + 1, {0, 1, 5});
  EXPECT_EQ(write_with(one, two.address, Data(1), too_many, 0), -FI_EINVAL);
}

TEST_P(OfiPair, OneAtomicReachesSeveralRemotePiecesButNoTaggedBuffer) {
  std::array<std::uint32_t, 4> words{1, 2, 3, 4};
  site->add_region(words.data(), sizeof words, 5);
  std::array<std::uint32_t, 3> operands{10, 20, 30};
  std::array<std::uint32_t, 3> earlier{};
  const fi_ioc local{operands.data(), 3};
  fi_ioc results{earlier.data(), 3};
  const std::array<fi_rma_ioc, 2> remote{{{12, 1, 5}, {0, 2, 5}}};
  const fi_msg_atomic message{&local, nullptr,   1,      two.address, remote.data(),
                              2,      FI_UINT32, FI_SUM, nullptr,     0};
  EXPECT_EQ(fi_atomicmsg(one.endpoint, &message, FI_TAGGED), -FI_EOPNOTSUPP);
  must(fi_fetch_atomicmsg(one.endpoint, &message, &results, nullptr, 1, 0));
  one.succeed();
  EXPECT_EQ(earlier, (std::array<std::uint32_t, 3>{4, 1, 2}));
  EXPECT_EQ(words, (std::array<std::uint32_t, 4>{21, 32, 3, 14}));
}

TEST(Ofi, AutomaticProgressServesPeersWhileTheOwnerMakesNoCall) {
  const Info hints = make_hints();
  hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
  hints->domain_attr->mr_mode = 1;            // FI_MR_BASIC, which libfabric 2 deprecates
  Data memory = patterned(rendezvous_bytes);  // outlives its region
  Site idle(hints);
  Site busy;
  const std::uint64_t key = fi_mr_key(idle.add_region(memory.data(), memory.size(), 0));
  const fi_addr_t owner = busy.insert(idle.add_node().name());
  const Node reader = busy.add_node();
  Data buffer(memory.size());
  must(fi_read(reader.endpoint, buffer.data(), buffer.size(), nullptr, owner,
               reinterpret_cast<std::uintptr_t>(memory.data()), key, nullptr));
  reader.succeed();
  EXPECT_EQ(buffer, memory);
}

}  // namespace
}  // namespace keel::test
