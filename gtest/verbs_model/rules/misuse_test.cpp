// The calls that a device refuses at once.
#include "verbs_model/rules/rig.hpp"

namespace verbs_model {
namespace {

TEST_F(Rules, EachTransitionNeedsAllOfItsAttributesAndNoOthers) {
  open();
  const ibv_qp_attr all = a->attributes_for(*b);
  for (const auto& [state, mask] :
       {std::pair{IBV_QPS_INIT, init_mask}, {IBV_QPS_RTR, rtr_mask}, {IBV_QPS_RTS, rts_mask}}) {
    const ibv_qp_state before = a->state();
    for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1) {
      if ((mask & bit) == 0) continue;
      EXPECT_EQ(a->move_to(state, all, mask & ~bit), EINVAL) << state << " without " << bit;
    }
    EXPECT_EQ(a->move_to(state, all, mask | IBV_QP_QKEY), EINVAL);
    expect_violation("the mask lacks");
    EXPECT_EQ(a->state(), before);
    ASSERT_EQ(a->move_to(state, all, mask), 0);
  }
}

TEST_F(Rules, NoStateIsSkipped) {
  open();
  EXPECT_EQ(a->move_to(IBV_QPS_RTR, a->attributes_for(*b), rtr_mask), EINVAL);
  EXPECT_EQ(a->move_to(IBV_QPS_RTS, a->attributes_for(*b), rts_mask), EINVAL);
  EXPECT_EQ(a->move_to(IBV_QPS_ERR), EINVAL);
  expect_violation("no way from RESET");
}

TEST_F(Rules, APathMustExist) {
  open();
  const ibv_qp_attr good = a->attributes_for(*b);
  ibv_qp_attr bad = good;
  bad.port_num = 99;
  EXPECT_EQ(a->move_to(IBV_QPS_INIT, bad, init_mask), EINVAL);
  ASSERT_EQ(a->move_to(IBV_QPS_INIT, good, init_mask), 0);
  bad = good;
  bad.ah_attr.is_global = 1;
  bad.ah_attr.grh.sgid_index = 200;
  EXPECT_NE(a->move_to(IBV_QPS_RTR, bad, rtr_mask), 0);
  bad = good;
  bad.max_dest_rd_atomic = 255;
  expect_strict(a->move_to(IBV_QPS_RTR, bad, rtr_mask), EINVAL, {0});  // Soft-RoCE does not look
  expect_violation("ibv_modify_qp");
}

TEST_F(Rules, NothingIsSentBeforeRts) {
  open();
  ASSERT_EQ(a->move_to(IBV_QPS_INIT, a->attributes_for(*b), init_mask), 0);
  expect_strict(a->post(write(8)), EINVAL, {0});  // some providers do not look
  expect_violation("not ready to send");
}

TEST_F(Rules, ASendHoldsItsPlaceUntilALaterCompletionIsPolled) {
  connect();
  Request quiet = write(8);
  quiet.flags = 0;
  ASSERT_EQ(ibv_req_notify_cq(a->cq, 0), 0);
  for (std::uint32_t each = 1; each < a->cap.max_send_wr; ++each) ASSERT_EQ(a->post(quiet), 0);
  ASSERT_EQ(a->post(write(8)), 0);
  ASSERT_TRUE(is_readable(a->channel->fd, wait_limit_ms));
  expect_strict(a->post(quiet), ENOMEM, {0});  // Soft-RoCE frees a place as its request ends
  expect_violation("overruns");
  ASSERT_EQ(a->completion().status, IBV_WC_SUCCESS);
  EXPECT_EQ(a->outcome(write(8)), IBV_WC_SUCCESS);
}

TEST_F(Rules, AReceiveQueueHasItsLimits) {
  open();
  EXPECT_EQ(a->receive(std::vector(65, a->local(0, 8))), EINVAL);
  expect_violation("SGEs");
  for (std::uint32_t each = 0; each < a->receive_places; ++each) ASSERT_EQ(a->receive({}), 0);
  // Soft-RoCE of Linux 6.1 rounds an SRQ up without saying so.
  std::uint32_t spare = 0;
  while (spare < 1000 && a->receive({}) == 0) ++spare;
  expect_strict(spare > 0, false, {true});
  EXPECT_EQ(a->receive({}), ENOMEM);
  expect_violation("overruns");
}

TEST_F(Rules, InlineDataHasItsLimit) {
  connect();
  const ibv_sge sge{reinterpret_cast<std::uintptr_t>(a->memory), a->cap.max_inline_data + 1, 0};
  expect_strict(a->post({.list = {sge}, .flags = IBV_SEND_INLINE}), EINVAL, {ENOMEM});
  expect_violation("max_inline_data");
}

TEST_F(Rules, QueuesAreNoLargerThanTheDeviceAllows) {
  open();
  EXPECT_EQ(ibv_create_cq(a->context, a->limits.max_cqe + 1, nullptr, nullptr, 0), nullptr);
  expect_violation("max_cqe");
  ibv_srq_init_attr shared{nullptr, {static_cast<std::uint32_t>(a->limits.max_srq_wr) + 1, 1, 0}};
  EXPECT_EQ(ibv_create_srq(a->pd, &shared), nullptr);
  expect_violation("max_wr");
  ibv_qp_init_attr wishes = a->queue_pair_wishes();
  wishes.cap.max_send_wr = a->limits.max_qp_wr + 1;
  EXPECT_EQ(ibv_create_qp(a->pd, &wishes), nullptr);
  expect_violation("max_send_wr");
  wishes = a->queue_pair_wishes();
  wishes.cap.max_inline_data = 1 << 20;
  EXPECT_EQ(ibv_create_qp(a->pd, &wishes), nullptr);  // no violation: only trying tells this limit
}

TEST_F(Rules, WhatIsInUseIsNotDestroyed) {
  open();
  ASSERT_EQ(ibv_destroy_srq(a->srq), EBUSY);
  ASSERT_EQ(ibv_destroy_cq(a->cq), EBUSY);
  ASSERT_EQ(ibv_destroy_comp_channel(a->channel), EBUSY);
  ASSERT_EQ(ibv_dealloc_pd(a->pd), EBUSY);
  expect_violation(" use");
}

TEST_F(Rules, OnlyMemoryThatAllowsTheAccessIsRegistered) {
  open();
  const auto error_of = [&](void* at, std::size_t length, std::uint64_t iova, unsigned access) {
    ibv_mr* region = ibv_reg_mr_iova2(a->pd, at, length, iova, access);
    return region == nullptr ? errno : ibv_dereg_mr(region);
  };
  constexpr std::size_t half = 1 << 16;
  std::uint8_t* pages = map_memory(2 * half);
  ASSERT_EQ(mprotect(pages, half, PROT_READ), 0);
  EXPECT_EQ(error_of(pages, half, 0, IBV_ACCESS_LOCAL_WRITE), EFAULT);
  EXPECT_EQ(error_of(pages, half, 0, IBV_ACCESS_REMOTE_READ), 0);
  munmap(pages + half, half);
  EXPECT_EQ(error_of(pages, half + 1, 0, 0), EFAULT);
  munmap(pages, half);

  EXPECT_EQ(error_of(a->memory, 8, 0, IBV_ACCESS_REMOTE_WRITE), EINVAL);
  expect_violation("need local write");
  EXPECT_EQ(error_of(a->memory + 8, 8, 16, 0), EINVAL);
  expect_violation("page offset");
  EXPECT_EQ(error_of(a->memory, 0, 0, 0), EINVAL);
  expect_violation("length is zero");
}

TEST_F(Rules, TheGidTableIsGivenWholeOrNotAtAll) {
  open();
  ibv_gid_entry entry{};
  ASSERT_EQ(ibv_query_gid_ex(a->context, 1, a->gid.gid_index, &entry, 0), 0);
  EXPECT_EQ(std::memcmp(&entry, &a->gid, sizeof entry), 0);
  EXPECT_EQ(ibv_query_gid_ex(a->context, 1, a->port.gid_tbl_len, &entry, 0), EINVAL);
  if (model != nullptr) {
    model->set_devices({roce_device("model0", 1)});
    open();
  }
  if (a->port.link_layer != IBV_LINK_LAYER_ETHERNET) return;
  EXPECT_EQ(ibv_query_gid_ex(a->context, 1, a->port.gid_tbl_len - 1, &entry, 0), ENODATA);
  EXPECT_EQ(ibv_query_gid_table(a->context, &entry, 1, 0), -EINVAL);
}

}  // namespace
}  // namespace verbs_model
