// What a device does with good requests, and how it tells of them.
#include "verbs_model/rules/rig.hpp"

namespace verbs_model {
namespace {

TEST_F(Rules, ASendIsGatheredAndScattered) {
  for (const bool shared : {true, false}) {
    connect({.shared_receives = shared});
    a->fill(1);
    ASSERT_EQ(b->receive({b->local(0, 5), b->local(100, 300'000)}, 7), 0);
    ASSERT_EQ(a->outcome({IBV_WR_SEND, {a->local(0, 3), a->local(3, 200'000)}}), IBV_WC_SUCCESS);
    const ibv_wc wc = b->completion();
    EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
    EXPECT_EQ(wc.opcode, IBV_WC_RECV);
    EXPECT_EQ(wc.wr_id, 7U);
    EXPECT_EQ(wc.byte_len, 200'003U);
    EXPECT_EQ(wc.qp_num, b->qp->qp_num);
    EXPECT_EQ(wc.wc_flags & IBV_WC_WITH_IMM, 0U);
    EXPECT_EQ(std::memcmp(b->memory, a->memory, 5), 0);
    EXPECT_EQ(std::memcmp(b->memory + 100, a->memory + 5, 199'998), 0);
    EXPECT_EQ(b->memory[100 + 199'998], 0);
  }
}

TEST_F(Rules, AnEmptySendCarriesImmediateDataAndTakesAReceive) {
  connect();
  ASSERT_EQ(b->receive({b->local(0, 8)}), 0);
  ASSERT_EQ(a->outcome({.opcode = IBV_WR_SEND_WITH_IMM, .operand = 0x01020304}), IBV_WC_SUCCESS);
  const ibv_wc wc = b->completion();
  EXPECT_EQ(wc.byte_len, 0U);
  EXPECT_NE(wc.wc_flags & IBV_WC_WITH_IMM, 0U);
  EXPECT_EQ(wc.imm_data, 0x01020304U);
}

TEST_F(Rules, InlineDataIsTakenAtPostingAndNeedsNoKey) {
  connect();
  std::string text = "as it was posted";
  ASSERT_EQ(b->receive({b->local(0, 64)}), 0);
  const ibv_sge sge{reinterpret_cast<std::uintptr_t>(text.data()), 17, 0};
  ASSERT_EQ(a->post({.list = {sge}, .flags = IBV_SEND_INLINE}), 0);
  text[0] = '!';
  ASSERT_EQ(b->completion().status, IBV_WC_SUCCESS);
  EXPECT_STREQ(reinterpret_cast<char*>(b->memory), "as it was posted");
  EXPECT_TRUE(a->has_no_completion());
}

TEST_F(Rules, WritesAndReadsUseDeviceAddressesAndNeedNoReceiveQueue) {
  connect({.shared_receives = false, .receives = 0});
  a->fill(3);
  ASSERT_EQ(a->outcome(write(400'000)), IBV_WC_SUCCESS);
  EXPECT_EQ(std::memcmp(b->memory, a->memory, 400'000), 0);
  const std::vector into{a->local(500'000, 10), a->local(500'010, 299'990)};
  ASSERT_EQ(a->post({IBV_WR_RDMA_READ, into, b->remote(1, 0)}), 0);
  const ibv_wc wc = a->completion();
  EXPECT_EQ(wc.opcode, IBV_WC_RDMA_READ);
  EXPECT_EQ(wc.byte_len, 300'000U);
  EXPECT_EQ(std::memcmp(a->memory + 500'000, b->memory + 1, 300'000), 0);
  EXPECT_TRUE(b->has_no_completion());
}

TEST_F(Rules, EmptyWritesAndReadsCheckNoKey) {
  connect();
  EXPECT_EQ(a->outcome({.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  EXPECT_EQ(a->outcome({.opcode = IBV_WR_RDMA_READ}), IBV_WC_SUCCESS);
}

TEST_F(Rules, AtomicsGiveTheOldValue) {
  connect();
  if (a->limits.atomic_cap == IBV_ATOMIC_NONE) GTEST_SKIP() << "the device has no atomics";
  const auto apply = [&](ibv_wr_opcode opcode, std::uint64_t operand, std::uint64_t swap) {
    EXPECT_EQ(a->outcome(
                  {opcode, {a->local(0, 8)}, b->remote(8, 8), IBV_SEND_SIGNALED, 1, operand, swap}),
              IBV_WC_SUCCESS);
    return *reinterpret_cast<std::uint64_t*>(a->memory);
  };
  EXPECT_EQ(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 5, 0), 0U);
  EXPECT_EQ(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 4, 9), 5U);
  EXPECT_EQ(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 5, 7), 5U);
  EXPECT_EQ(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 0), 7U);
}

TEST_F(Rules, AChainIsPostedUpToItsFirstBadRequest) {
  connect();
  std::vector<ibv_sge> list(a->cap.max_send_sge + 1, a->local(0, 1));
  std::array<ibv_send_wr, 4> chain{};
  for (std::size_t each = 0; each < chain.size(); ++each) {
    chain[each].wr_id = each;
    chain[each].opcode = IBV_WR_RDMA_WRITE;
    chain[each].send_flags = IBV_SEND_SIGNALED;
    if (each > 0) chain[each - 1].next = &chain[each];
  }
  chain[2].sg_list = list.data();
  chain[2].num_sge = static_cast<int>(list.size());
  ibv_send_wr* bad = nullptr;
  EXPECT_NE(ibv_post_send(a->qp, chain.data(), &bad), 0);
  EXPECT_EQ(bad, &chain[2]);
  expect_violation("max_send_sge");
  EXPECT_EQ(a->completion().wr_id, 0U);
  EXPECT_EQ(a->completion().wr_id, 1U);
  EXPECT_TRUE(a->has_no_completion());
}

TEST_F(Rules, AnArmedQueueTellsOnceOfLaterCompletionsWithNoFurtherCall) {
  connect();
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  ASSERT_EQ(ibv_req_notify_cq(a->cq, 0), 0);
  EXPECT_EQ(ibv_get_cq_event(a->channel, &cq, &cq_context), -1);
  EXPECT_EQ(errno, EAGAIN);
  ASSERT_EQ(a->post(write(memory_bytes)), 0);
  ASSERT_TRUE(is_readable(a->channel->fd, wait_limit_ms));
  ASSERT_EQ(ibv_get_cq_event(a->channel, &cq, &cq_context), 0);
  EXPECT_EQ(cq, a->cq);
  EXPECT_EQ(cq_context, &*a);
  ibv_ack_cq_events(cq, 1);

  ASSERT_EQ(a->completion().status, IBV_WC_SUCCESS);
  ASSERT_EQ(a->outcome(write(8)), IBV_WC_SUCCESS);
  EXPECT_FALSE(is_readable(a->channel->fd, 0));
}

TEST_F(Rules, ArmingDoesNotTellOfACompletionThatIsThereAlready) {
  connect();
  ASSERT_EQ(ibv_req_notify_cq(a->cq, 0), 0);
  ASSERT_EQ(a->post(write(8)), 0);
  ASSERT_EQ(fcntl(a->channel->fd, F_SETFL, 0), 0);
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  ASSERT_EQ(ibv_get_cq_event(a->channel, &cq, &cq_context), 0);
  ibv_ack_cq_events(cq, 1);
  ASSERT_EQ(ibv_req_notify_cq(a->cq, 0), 0);
  expect_strict(is_readable(a->channel->fd, 0), false, {true});  // Mellanox devices do tell
}

TEST_F(Rules, QueuesShareAChannelAndTakeTheirUnreadEventsWithThem) {
  connect();
  ibv_cq* second = ibv_create_cq(a->context, 4, nullptr, a->channel, 0);
  ibv_qp_init_attr wishes = a->queue_pair_wishes();
  wishes.send_cq = second;
  a->destroy_queue_pair();
  a->qp = ibv_create_qp(a->pd, &wishes);
  ASSERT_EQ(b->move_to(IBV_QPS_RESET), 0);
  a->bring_up(a->attributes_for(*b));
  b->bring_up(b->attributes_for(*a));
  ASSERT_EQ(ibv_req_notify_cq(second, 0), 0);
  ASSERT_EQ(a->post(write(8)), 0);
  EXPECT_TRUE(is_readable(a->channel->fd, wait_limit_ms));
  a->destroy_queue_pair();
  ASSERT_EQ(ibv_destroy_cq(second), 0);
  EXPECT_FALSE(is_readable(a->channel->fd, 0));
}

TEST_F(Rules, TwoThreadsPlayPingPong) {
  connect();
  constexpr std::uint32_t rounds = 200;
  const auto play = [](const End& end, bool serves) {
    std::uint32_t received = 0;
    if (serves) end.post({.opcode = IBV_WR_SEND_WITH_IMM, .operand = 0});
    while (received < rounds) {
      const ibv_wc wc = end.completion();
      ASSERT_EQ(wc.status, IBV_WC_SUCCESS);
      if (wc.opcode != IBV_WC_RECV) continue;
      ASSERT_EQ(wc.imm_data, received++);
      ASSERT_EQ(end.receive({}), 0);
      ASSERT_EQ(end.post({.opcode = IBV_WR_SEND_WITH_IMM, .operand = received - !serves}), 0);
    }
  };
  ASSERT_EQ(a->receive({}), 0);
  ASSERT_EQ(b->receive({}), 0);
  const std::jthread other([&] { play(*b, false); });
  play(*a, true);
}

}  // namespace
}  // namespace verbs_model
