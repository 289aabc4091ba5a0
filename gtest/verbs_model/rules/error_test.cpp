// The requests that end in an error completion, and what follows one.
#include "verbs_model/rules/rig.hpp"

namespace verbs_model {
namespace {

TEST_F(Rules, ARemoteAccessErrorEndsBothQueuePairsAndFlushesTheRest) {
  connect();
  Request bad = write(8);
  bad.remote.lkey ^= 0x7700;
  bad.flags = 0;
  Request later = write(8);
  later.flags = 0;
  later.id = 2;
  ASSERT_EQ(a->post(bad), 0);
  ASSERT_EQ(a->post(later), 0);
  const ibv_wc first = a->completion();
  EXPECT_EQ(first.status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(first.qp_num, a->qp->qp_num);
  const ibv_wc second = a->completion();
  EXPECT_EQ(second.status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(second.wr_id, 2U);
  EXPECT_EQ(a->state(), IBV_QPS_ERR);
  expect_strict(b->gets_event(IBV_EVENT_QP_ACCESS_ERR, 500), true, {false});  // not Soft-RoCE
  EXPECT_EQ(b->state(), IBV_QPS_ERR);
  EXPECT_EQ(a->outcome(later), IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Rules, ARemoteAccessNeedsTheRightTheBoundsAndTheDomain) {
  for (const auto& [opcode, right] : {std::pair{IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE},
                                      {IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ},
                                      {IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC}}) {
    connect();
    const ibv_sge lacking = b->remote(0, 8, b->add_region(all_rights & ~right));
    EXPECT_EQ(a->outcome({opcode, {a->local(0, 8)}, lacking}), IBV_WC_REM_ACCESS_ERR) << opcode;
    connect();
    EXPECT_EQ(a->outcome({opcode, {a->local(0, 8)}, b->remote(memory_bytes, 8)}),
              IBV_WC_REM_ACCESS_ERR)
        << opcode;
  }
  connect();
  ibv_pd* other = ibv_alloc_pd(b->context);
  const ibv_sge foreign = b->remote(0, 8, b->add_region(all_rights, other));
  EXPECT_EQ(a->outcome({IBV_WR_RDMA_WRITE, {a->local(0, 8)}, foreign}), IBV_WC_REM_ACCESS_ERR);
  ibv_dereg_mr(b->regions.back());
  b->regions.pop_back();
  ibv_dealloc_pd(other);
}

TEST_F(Rules, AVirtualAddressDoesNotStandForTheDeviceAddress) {
  connect();
  Request request = write(8);
  request.remote.addr = reinterpret_cast<std::uintptr_t>(b->memory);
  EXPECT_EQ(a->outcome(request), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Rules, ALocalBufferNeedsItsKeyItsBoundsAndItsRight) {
  connect();
  Request request = write(8);
  request.list[0].lkey ^= 0x7700;
  // Soft-RoCE gives the first of these in Linux 6.1, and the second in 6.12.
  expect_strict(a->outcome(request), IBV_WC_LOC_PROT_ERR,
                {IBV_WC_LOC_QP_OP_ERR, IBV_WC_WR_FLUSH_ERR});
  expect_violation("names no registration");
  EXPECT_EQ(a->state(), IBV_QPS_ERR);
  EXPECT_EQ(b->state(), IBV_QPS_RTS);
  connect();
  expect_strict(a->outcome({IBV_WR_RDMA_WRITE, {a->local(memory_bytes - 7, 8)}, b->remote(0, 8)}),
                IBV_WC_LOC_PROT_ERR, {IBV_WC_WR_FLUSH_ERR});
  expect_violation("outside");
  connect();
  EXPECT_EQ(a->outcome({IBV_WR_RDMA_READ, {a->local(0, 8, a->add_region(0))}, b->remote(0, 8)}),
            IBV_WC_LOC_PROT_ERR);
  expect_violation("lacks the access right");
}

TEST_F(Rules, AQueuePairGrantsRightsToo) {
  connect({}, [](ibv_qp_attr& all) { all.qp_access_flags = IBV_ACCESS_REMOTE_READ; });
  expect_strict(b->outcome({IBV_WR_RDMA_WRITE, {b->local(0, 8)}, a->remote(0, 8)}),
                IBV_WC_REM_INV_REQ_ERR, {IBV_WC_REM_ACCESS_ERR});
  expect_violation("queue pair lacks");
}

TEST_F(Rules, AnAtomicMustBeAligned) {
  connect();
  const Request request{IBV_WR_ATOMIC_FETCH_AND_ADD, {a->local(0, 8)}, b->remote(4, 8)};
  const int error = a->post(request);
  expect_strict(error, 0, {EINVAL});  // Soft-RoCE refuses it at once
  if (error != 0) return;
  EXPECT_EQ(a->completion().status, IBV_WC_REM_INV_REQ_ERR);
  expect_violation("misaligned");
}

TEST_F(Rules, AReadNeedsResourcesAtTheResponder) {
  connect({}, [](ibv_qp_attr& all) { all.max_dest_rd_atomic = 0; });
  EXPECT_EQ(b->outcome({IBV_WR_RDMA_READ, {b->local(0, 8)}, a->remote(0, 8)}),
            IBV_WC_REM_INV_REQ_ERR);
  expect_violation("max_dest_rd_atomic");
}

TEST_F(Rules, AMessageMustFitItsReceive) {
  connect();
  ASSERT_EQ(b->receive({b->local(0, 8)}), 0);
  // Soft-RoCE has one pair of statuses for every fault of a receive.
  expect_strict(a->outcome(send(9)), IBV_WC_REM_INV_REQ_ERR, {IBV_WC_REM_OP_ERR});
  expect_strict(b->completion().status, IBV_WC_LOC_LEN_ERR, {IBV_WC_LOC_QP_OP_ERR});
  EXPECT_EQ(b->state(), IBV_QPS_ERR);
  expect_violation("longer than the receive buffer");
}

TEST_F(Rules, AReceiveNeedsWritableMemory) {
  connect();
  ASSERT_EQ(b->receive({b->local(0, 8, b->add_region(0))}), 0);
  EXPECT_EQ(a->outcome(send(8)), IBV_WC_REM_OP_ERR);
  expect_strict(b->completion().status, IBV_WC_LOC_PROT_ERR, {IBV_WC_LOC_QP_OP_ERR});  // Soft-RoCE
  expect_violation("receive buffer is refused");
}

TEST_F(Rules, ASendWaitsForAReceiveAsLongAsItsRetriesLast) {
  connect({}, [](ibv_qp_attr& all) { all.rnr_retry = 2; });
  EXPECT_EQ(a->outcome(send(8)), IBV_WC_RNR_RETRY_EXC_ERR);
  expect_violation("not ready");
  connect();
  ASSERT_EQ(a->post(send(8)), 0);
  EXPECT_TRUE(a->has_no_completion());
  ASSERT_EQ(b->receive({b->local(0, 8)}), 0);
  EXPECT_EQ(a->completion().status, IBV_WC_SUCCESS);
  expect_violation("not ready");
}

class Unanswered : public Rules {
 protected:
  static constexpr int no_completion = -1;

  int end_of(const Request& request, int wait_ms = wait_limit_ms) {
    if (model != nullptr) model->set_behaviour({.retry_time = std::chrono::milliseconds(1)});
    EXPECT_EQ(ibv_req_notify_cq(a->cq, 0), 0);
    EXPECT_EQ(a->post(request), 0);
    const bool ended = is_readable(a->channel->fd, wait_ms);
    return ended ? static_cast<int>(a->completion().status) : no_completion;
  }
};

TEST_F(Unanswered, AreThePacketsForAnotherQueuePair) {
  connect({}, [](ibv_qp_attr& all) { all.dest_qp_num += 1000; });
  EXPECT_EQ(end_of(write(8)), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Unanswered, AreThePacketsOutOfSequence) {
  connect({}, [](ibv_qp_attr& all) { all.sq_psn = 1000; });
  EXPECT_EQ(end_of(write(8)), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Unanswered, AreThePacketsOfAnotherMtu) {
  connect({}, [](ibv_qp_attr& all) { all.path_mtu = IBV_MTU_512; });
  // A real responder refuses the first packet of a wrong size, and lets short messages pass.
  expect_strict(end_of(write(4096)), IBV_WC_RETRY_EXC_ERR, {IBV_WC_REM_INV_REQ_ERR});
}

TEST_F(Unanswered, AreThePacketsForAQueuePairInError) {
  connect();
  ASSERT_EQ(b->move_to(IBV_QPS_ERR), 0);
  EXPECT_EQ(end_of({.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Unanswered, AreThePacketsForAQueuePairThatIsDestroyed) {
  connect();
  b->destroy_queue_pair();
  EXPECT_EQ(end_of({.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Unanswered, PacketsMayBeRetriedForEverWithACountOfSeven) {
  connect({}, [](ibv_qp_attr& all) { all.retry_cnt = 7; });
  b->destroy_queue_pair();
  // Soft-RoCE never gives up; a device that counts does so after half a second.
  expect_strict(end_of(write(8), model != nullptr ? 20 : 5000), no_completion,
                {IBV_WC_RETRY_EXC_ERR});
}

TEST_F(Rules, ARequestThatComesTooEarlyIsRetried) {
  if (model != nullptr) model->set_behaviour({.retry_time = std::nullopt});
  open();
  ibv_qp_attr patient = a->attributes_for(*b);
  patient.timeout = 17;
  a->bring_up(patient);
  ASSERT_EQ(a->post(write(8)), 0);
  EXPECT_TRUE(a->has_no_completion());
  b->bring_up(b->attributes_for(*a));
  EXPECT_EQ(a->completion().status, IBV_WC_SUCCESS);
}

TEST_F(Rules, ErrorFlushesSendsInOrderWhetherSignalledOrNot) {
  connect({}, [](ibv_qp_attr& all) { all.timeout = 0; });  // which waits for ever
  b->destroy_queue_pair();
  for (const std::uint64_t id : {1, 2, 3}) {
    ASSERT_EQ(a->post({.opcode = IBV_WR_RDMA_WRITE, .flags = 0, .id = id}), 0);
  }
  ASSERT_EQ(a->move_to(IBV_QPS_ERR), 0);
  for (const std::uint64_t id : {1, 2, 3}) {
    const ibv_wc wc = a->completion();
    EXPECT_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(wc.wr_id, id);
  }
}

TEST_F(Rules, ErrorFlushesOwnReceivesAndLeavesSharedOnes) {
  connect({.shared_receives = false});
  ASSERT_EQ(a->receive({a->local(0, 8)}, 5), 0);
  ASSERT_EQ(a->move_to(IBV_QPS_ERR), 0);
  const ibv_wc wc = a->completion();
  EXPECT_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(wc.wr_id, 5U);
  connect();
  ASSERT_EQ(a->receive({a->local(0, 8)}), 0);
  ASSERT_EQ(a->move_to(IBV_QPS_ERR), 0);
  EXPECT_TRUE(a->has_no_completion());
  expect_strict(a->gets_event(IBV_EVENT_QP_LAST_WQE_REACHED, 500), true, {false});  // Linux 6.1
}

TEST_F(Rules, AQueuePairTakesItsUnpolledCompletionsWithIt) {
  connect();
  ASSERT_EQ(ibv_req_notify_cq(a->cq, 0), 0);
  ASSERT_EQ(a->post(write(8)), 0);
  ASSERT_TRUE(is_readable(a->channel->fd, wait_limit_ms));
  a->destroy_queue_pair();
  expect_strict(a->has_no_completion(), true, {false});  // Soft-RoCE leaves them
}

TEST_F(Rules, AnOverrunCompletionQueueRaisesAnEvent) {
  connect({.completions = 2});
  for (int each = 0; each <= a->cq->cqe; ++each) ASSERT_EQ(a->post(write(8)), 0);
  EXPECT_TRUE(a->gets_event(IBV_EVENT_CQ_ERR));
  expect_strict(a->gets_event(IBV_EVENT_QP_FATAL, 500), true, {false});  // not Soft-RoCE
  expect_violation("overrun");
}

TEST_F(Rules, AFirstPacketInRtrRaisesAnEvent) {
  open();
  a->bring_up(a->attributes_for(*b));
  ASSERT_EQ(b->move_to(IBV_QPS_INIT, b->attributes_for(*a), init_mask), 0);
  ASSERT_EQ(b->move_to(IBV_QPS_RTR, b->attributes_for(*a), rtr_mask), 0);
  EXPECT_EQ(a->outcome(write(8)), IBV_WC_SUCCESS);
  expect_strict(b->gets_event(IBV_EVENT_COMM_EST, 500), true, {false});  // not Soft-RoCE
}

}  // namespace
}  // namespace verbs_model
