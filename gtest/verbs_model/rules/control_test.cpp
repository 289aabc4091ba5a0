// The controls of the model, and the faults of a program that only the model can see.
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "verbs_model/rules/rig.hpp"

namespace verbs_model {
namespace {

TEST_F(Controls, DevicesAreReplaced) {
  Device small = roce_device("small", 9);
  small.numa_node = 3;
  small.max_msg_sz = 100;
  small.max_sge_rd = 1;
  small.max_qp = 2;
  small.atomic_cap = IBV_ATOMIC_NONE;
  model->set_devices({small});
  connect();
  int node = 0;
  std::ifstream(std::string(a->context->device->ibdev_path) + "/device/numa_node") >> node;
  EXPECT_EQ(node, 3);
  const Path path = model->statistics().last_path;
  EXPECT_EQ(path.device, "small");
  EXPECT_EQ(path.sgid_index, 3);
  EXPECT_TRUE(path.is_global);
  ibv_qp_init_attr wishes = a->queue_pair_wishes();
  EXPECT_EQ(ibv_create_qp(a->pd, &wishes), nullptr);
  EXPECT_EQ(a->post({IBV_WR_ATOMIC_CMP_AND_SWP, {a->local(0, 8)}}), EINVAL);
  expect_violation("no atomics");
  EXPECT_EQ(a->post({IBV_WR_RDMA_READ, {a->local(0, 8), a->local(8, 8)}}), EINVAL);
  expect_violation("max_sge_rd");
  EXPECT_EQ(a->outcome(write(100)), IBV_WC_SUCCESS);
  EXPECT_EQ(a->outcome(write(101)), IBV_WC_LOC_LEN_ERR);
  expect_violation("max_msg_sz");
  model->set_devices({});
  EXPECT_EQ(ibv_get_device_list(nullptr), nullptr);
  EXPECT_EQ(errno, ENOSYS);
}

TEST_F(Controls, AWrongAddressOrNetworkGetsNoAnswer) {
  model->set_behaviour({.retry_time = std::chrono::milliseconds(1)});
  connect({}, [](ibv_qp_attr& all) { ++all.ah_attr.dlid; });
  EXPECT_EQ(a->outcome(write(8)), IBV_WC_RETRY_EXC_ERR);
  std::vector devices{roce_device("model0", 1), roce_device("model1", 2)};
  model->set_devices(devices);
  for (const int index : {1, 2, 3}) {  // of another family, of another type, and the right one
    connect({}, [&](ibv_qp_attr& all) { all.ah_attr.grh.sgid_index = std::uint8_t(index); });
    EXPECT_EQ(a->outcome(write(8)), index == 3 ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
  }
  model->set_gids("model1", 1, {});
  EXPECT_TRUE(b->gets_event(IBV_EVENT_GID_CHANGE));
  EXPECT_EQ(a->outcome(write(8)), IBV_WC_RETRY_EXC_ERR);
  devices[1].ports[0].network = 1;
  model->set_devices(devices);
  connect();
  EXPECT_EQ(a->outcome(write(8)), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Controls, ATransferIsHeldMidwayAndOutlastsAShortOutage) {
  model->set_behaviour({.retry_time = std::nullopt});
  connect();
  model->hold_after(1000);
  ASSERT_EQ(a->post(write(5000)), 0);
  ASSERT_TRUE(eventually([&] { return model->holding(); }));
  EXPECT_EQ(model->statistics().write_bytes, 1000U);
  a->memory[999] = a->memory[1000] = 1;
  model->set_port_up("model1", 1, false);
  model->resume();
  EXPECT_TRUE(b->gets_event(IBV_EVENT_PORT_ERR));
  EXPECT_TRUE(a->has_no_completion());
  model->set_port_up("model1", 1, true);
  EXPECT_TRUE(b->gets_event(IBV_EVENT_PORT_ACTIVE));
  EXPECT_EQ(a->completion().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b->memory[999], 0);
  EXPECT_EQ(b->memory[1000], 1);
}

TEST_F(Controls, AReceiveThatIsHalfFilledIsFlushed) {
  model->set_behaviour({.retry_time = std::chrono::milliseconds(1), .last_wqe_event = false});
  connect();
  model->hold_after(100);
  ASSERT_EQ(b->receive({b->local(0, 200)}, 9), 0);
  ASSERT_EQ(a->post(send(200)), 0);
  model->settle();
  ASSERT_EQ(b->move_to(IBV_QPS_ERR), 0);
  const ibv_wc wc = b->completion();
  EXPECT_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(wc.wr_id, 9U);
  EXPECT_NE(wc.opcode, IBV_WC_RECV);
  EXPECT_EQ(a->completion().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_FALSE(b->gets_event(IBV_EVENT_QP_LAST_WQE_REACHED, 0));
}

TEST_F(Controls, WorkIsOftenPendingAfterPosting) {
  connect();
  int pending = 0;
  for (std::uint64_t each = 1; each <= 200; ++each) {
    ASSERT_EQ(a->post(write(8)), 0);
    pending += model->statistics().write_bytes < 8 * each;
    ASSERT_EQ(a->completion().status, IBV_WC_SUCCESS);
  }
  EXPECT_GT(pending, 0);
  const Statistics counters = model->statistics();
  EXPECT_EQ(counters.requests_posted, 200U);
  EXPECT_EQ(counters.requests_signalled, 200U);
  EXPECT_EQ(counters.post_send_calls, 200U);
  EXPECT_EQ(counters.requests_inline, 0U);
}

TEST_F(Controls, AKeyIsReusedAtOnce) {
  connect();
  model->pause();
  ASSERT_EQ(a->post(write(8)), 0);
  model->settle();  // so that the request is held, and not looked at between the two registrations
  const std::uint32_t key = a->regions[0]->lkey;
  ibv_dereg_mr(a->regions[0]);
  a->regions[0] = ibv_reg_mr(a->pd, a->memory, 8, 0);
  EXPECT_EQ(a->regions[0]->lkey, key);
  model->resume();
  EXPECT_EQ(a->completion().status, IBV_WC_LOC_PROT_ERR);
  expect_violation("outside");
}

TEST_F(Controls, ARegistrationDoesNotFollowItsAddress) {
  connect();
  ASSERT_EQ(a->outcome(write(8)), IBV_WC_SUCCESS);
  munmap(b->memory, memory_bytes);
  EXPECT_EQ(a->outcome(write(8)), IBV_WC_REM_ACCESS_ERR);
  b->memory = map_memory(memory_bytes);
  expect_violation("after its memory was unmapped");

  int policy = 0;  // without memory policies the model cannot tell a new mapping from the old
  if (syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) != 0) return;
  for (const bool registered_again : {false, true}) {
    connect();
    map_memory(memory_bytes, a->memory);
    if (registered_again) {
      const ibv_sge fresh = a->local(0, 8, a->add_region(0));
      EXPECT_EQ(a->outcome({IBV_WR_RDMA_WRITE, {fresh}, b->remote(0, 8)}), IBV_WC_SUCCESS);
    }
    EXPECT_EQ(a->outcome(write(8)), IBV_WC_LOC_PROT_ERR);
    expect_violation("after its memory was unmapped");
  }
}

TEST_F(Controls, LockedMemoryHasALimit) {
  open();
  EXPECT_EQ(model->statistics().pinned_bytes, 2 * memory_bytes);
  model->set_behaviour({.locked_limit_bytes = 3 * memory_bytes});
  a->add_region(0);
  EXPECT_EQ(ibv_reg_mr(a->pd, a->memory, 1, 0), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  EXPECT_EQ(model->statistics().registrations, 3U);
}

TEST_F(Controls, TheOtherBehavioursAreChosen) {
  model->set_behaviour({.destroy_removes_completions = false, .allow_receiver_not_ready = true});
  connect({}, [](ibv_qp_attr& all) { all.rnr_retry = 0; });
  ASSERT_EQ(a->post(send(8)), 0);
  model->settle();
  a->destroy_queue_pair();
  EXPECT_EQ(a->completion().status, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_EQ(model->statistics().receiver_not_ready, 1U);
}

TEST_F(Controls, AReadNeedsResourcesAtTheRequester) {  // hardware may wait for ever instead
  connect({}, [](ibv_qp_attr& all) { all.max_rd_atomic = 0; });
  EXPECT_EQ(a->outcome({.opcode = IBV_WR_RDMA_READ}), IBV_WC_LOC_QP_OP_ERR);
  expect_violation("max_rd_atomic is zero");
}

TEST_F(Controls, TheNthCallOrRequestFails) {
  connect();
  model->fail_call(Verb::any_creating, 2, EMFILE);
  a->add_region(0);
  EXPECT_TRUE(model->fault_pending());
  EXPECT_EQ(ibv_alloc_pd(a->context), nullptr);
  EXPECT_EQ(errno, EMFILE);
  model->fail_call(Verb::poll_cq, 1, EIO);
  ibv_wc wc{};
  EXPECT_EQ(ibv_poll_cq(a->cq, 1, &wc), -EIO);
  model->fail_call(Verb::post_send, 1, EIO);
  EXPECT_EQ(a->post(write(8)), EIO);
  model->fail_request(2, IBV_WC_BAD_RESP_ERR, IBV_WR_RDMA_WRITE);
  EXPECT_EQ(a->outcome({.opcode = IBV_WR_RDMA_READ}), IBV_WC_SUCCESS);
  EXPECT_EQ(a->outcome(write(8)), IBV_WC_SUCCESS);
  EXPECT_EQ(a->outcome(write(8)), IBV_WC_BAD_RESP_ERR);
  EXPECT_EQ(a->state(), IBV_QPS_ERR);
  EXPECT_FALSE(model->fault_pending());
}

TEST_F(Controls, AnInjectedEventHasItsEffect) {
  for (const ibv_event_type type :
       {IBV_EVENT_QP_FATAL, IBV_EVENT_CQ_ERR, IBV_EVENT_SRQ_ERR, IBV_EVENT_DEVICE_FATAL}) {
    for (const bool by_name : {false, true}) {
      model->reset();
      connect();
      model->pause();
      ASSERT_EQ(a->post(write(8)), 0);
      by_name ? model->inject_event(type, "model0")
              : model->inject_event(type, model->queue_pairs().front().number);
      EXPECT_TRUE(a->gets_event(type));
      EXPECT_EQ(a->state(), IBV_QPS_ERR);
      EXPECT_EQ(b->state(), IBV_QPS_RTS);
      EXPECT_EQ(a->has_no_completion(), type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_DEVICE_FATAL);
    }
  }
  EXPECT_EQ(ibv_alloc_pd(a->context), nullptr);
  EXPECT_EQ(errno, EIO);
}

TEST_F(Controls, EventsAreAcknowledgedBeforeTheirObjectGoes) {
  connect();
  ASSERT_EQ(ibv_req_notify_cq(a->cq, 0), 0);
  ASSERT_EQ(a->outcome(write(8)), IBV_WC_SUCCESS);
  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  ASSERT_EQ(ibv_get_cq_event(a->channel, &cq, &cq_context), 0);
  model->inject_event(IBV_EVENT_QP_FATAL, "model0");
  ibv_async_event event{};
  ASSERT_EQ(ibv_get_async_event(a->context, &event), 0);
  EXPECT_EQ(event.element.qp, a->qp);
  a->destroy_queue_pair();
  expect_violation("ibv_destroy_qp would hang");
  a.reset();
  expect_violation("ibv_destroy_cq would hang");
}

TEST_F(Controls, AForkedChildFindsNoDeviceAndEndsCleanly) {
  connect();
  ASSERT_EQ(a->post(write(memory_bytes)), 0);
  const pid_t child = fork();
  if (child == 0) {
    a.reset();
    b.reset();
    _exit(ibv_get_device_list(nullptr) == nullptr ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(a->completion().status, IBV_WC_SUCCESS);
}

TEST_F(Controls, ViolationsAndLiveObjectsFailTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto leave = [](int frees) {
    ibv_device** list = ibv_get_device_list(nullptr);
    for (int each = 0; each < frees; ++each) ibv_free_device_list(list);
    std::exit(0);
  };
  EXPECT_EXIT(leave(0), testing::ExitedWithCode(failure_exit_status), "alive at exit: 1 device");
  EXPECT_EXIT(leave(1), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(leave(2), testing::ExitedWithCode(failure_exit_status), "is destroyed");
}

}  // namespace
}  // namespace verbs_model
