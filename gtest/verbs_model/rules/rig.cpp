// Makes, connects and ends the two ends of the tests of rules.
#include "verbs_model/rules/rig.hpp"

#include <cstdlib>
#include <stdexcept>

namespace verbs_model {
namespace {

template <typename Object>
Object* made(Object* object, const char* what) {
  if (object == nullptr) throw std::runtime_error(std::string(what) + ": " + std::strerror(errno));
  return object;
}

// On Ethernet, the last of RoCE v2, which is routable if any is.
ibv_gid_entry choose_gid(ibv_context* context) {
  std::vector<ibv_gid_entry> table(256);
  table.resize(std::max<ssize_t>(ibv_query_gid_table(context, table.data(), table.size(), 0), 0));
  ibv_gid_entry chosen = table.at(0);
  for (const ibv_gid_entry& entry : table) {
    if (entry.port_num == 1 && entry.gid_type == IBV_GID_TYPE_ROCE_V2) chosen = entry;
  }
  return chosen;
}

void make_non_blocking(int descriptor) { ASSERT_EQ(fcntl(descriptor, F_SETFL, O_NONBLOCK), 0); }

}  // namespace

bool eventually(const std::function<bool()>& condition) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(wait_limit_ms);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::yield();
  }
  return true;
}

bool is_readable(int descriptor, int wait_ms) {
  pollfd wanted{descriptor, POLLIN, 0};
  return poll(&wanted, 1, wait_ms) == 1;
}

std::uint8_t* map_memory(std::size_t bytes, void* at) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0);
  return static_cast<std::uint8_t*>(mmap(at, bytes, PROT_READ | PROT_WRITE, flags, -1, 0));
}

End::End(ibv_device* device, const Shape& shape)
    : context(made(ibv_open_device(device), "ibv_open_device")), memory(map_memory(memory_bytes)) {
  EXPECT_EQ(ibv_query_device(context, &limits), 0);
  EXPECT_EQ(ibv_query_port(context, 1, &port), 0);
  gid = choose_gid(context);
  pd = made(ibv_alloc_pd(context), "ibv_alloc_pd");
  channel = made(ibv_create_comp_channel(context), "ibv_create_comp_channel");
  make_non_blocking(channel->fd);
  make_non_blocking(context->async_fd);
  cq = made(ibv_create_cq(context, shape.completions, this, channel, 0), "ibv_create_cq");
  if (shape.shared_receives) {
    ibv_srq_init_attr wishes{nullptr, {shape.receives, 2, 0}};
    srq = made(ibv_create_srq(pd, &wishes), "ibv_create_srq");
    receive_places = wishes.attr.max_wr;
  }
  ibv_qp_init_attr wishes = queue_pair_wishes();
  wishes.cap.max_recv_wr = shape.shared_receives ? 0 : shape.receives;
  qp = made(ibv_create_qp(pd, &wishes), "ibv_create_qp");
  cap = wishes.cap;
  add_region(all_rights);
}

End::~End() {
  if (qp != nullptr) destroy_queue_pair();
  EXPECT_EQ(srq != nullptr ? ibv_destroy_srq(srq) : 0, 0);
  EXPECT_EQ(ibv_destroy_cq(cq), 0);
  EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
  for (ibv_mr* region : regions) EXPECT_EQ(ibv_dereg_mr(region), 0);
  EXPECT_EQ(ibv_dealloc_pd(pd), 0);
  EXPECT_EQ(ibv_close_device(context), 0);
  munmap(memory, memory_bytes);
}

ibv_qp_init_attr End::queue_pair_wishes() const {
  return {nullptr, cq, cq, srq, {16, 0, 3, 2, 64}, IBV_QPT_RC, 0};
}

ibv_qp_attr End::attributes_for(const End& peer) const {
  ibv_qp_attr all{};
  all.port_num = all.ah_attr.port_num = 1;
  all.qp_access_flags = remote_rights;
  all.path_mtu = IBV_MTU_1024;
  all.dest_qp_num = peer.qp->qp_num;
  all.sq_psn = all.rq_psn = 0xfffffe;  // about to wrap
  all.max_rd_atomic = all.max_dest_rd_atomic = 4;
  all.min_rnr_timer = 12;
  all.timeout = 14;
  all.retry_cnt = 6;
  all.rnr_retry = 7;
  all.ah_attr.dlid = peer.port.lid;
  all.ah_attr.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
  all.ah_attr.grh = {peer.gid.gid, 0, static_cast<std::uint8_t>(gid.gid_index), 64, 0};
  return all;
}

int End::move_to(ibv_qp_state target, ibv_qp_attr attributes, int mask) const {
  attributes.qp_state = target;
  return ibv_modify_qp(qp, &attributes, mask);
}

void End::bring_up(const ibv_qp_attr& attributes) const {
  ASSERT_EQ(move_to(IBV_QPS_INIT, attributes, init_mask), 0);
  ASSERT_EQ(move_to(IBV_QPS_RTR, attributes, rtr_mask), 0);
  ASSERT_EQ(move_to(IBV_QPS_RTS, attributes, rts_mask), 0);
}

ibv_qp_state End::state() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr wishes{};
  EXPECT_EQ(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &wishes), 0);
  return attributes.qp_state;
}

void End::destroy_queue_pair() { EXPECT_EQ(ibv_destroy_qp(std::exchange(qp, nullptr)), 0); }

ibv_mr* End::add_region(unsigned access, ibv_pd* domain) {
  ibv_mr* region = ibv_reg_mr_iova2(domain != nullptr ? domain : pd, memory, memory_bytes,
                                    device_address, access);
  return regions.emplace_back(made(region, "ibv_reg_mr_iova2"));
}

ibv_sge End::local(std::uint32_t offset, std::uint32_t length, const ibv_mr* region) const {
  return {device_address + offset, length, (region != nullptr ? region : regions[0])->lkey};
}

ibv_sge End::remote(std::uint32_t offset, std::uint32_t length, const ibv_mr* region) const {
  return {device_address + offset, length, (region != nullptr ? region : regions[0])->rkey};
}

void End::fill(std::uint8_t salt) const {
  for (std::uint32_t at = 0; at < memory_bytes; ++at) {
    memory[at] = static_cast<std::uint8_t>(at % 251 + salt);
  }
}

int End::post(Request request) const {
  ibv_send_wr wr{};
  wr.wr_id = request.id;
  wr.opcode = request.opcode;
  wr.send_flags = request.flags;
  wr.sg_list = request.list.data();
  wr.num_sge = static_cast<int>(request.list.size());
  wr.imm_data = static_cast<std::uint32_t>(request.operand);
  if (request.opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
    wr.wr.atomic = {request.remote.addr, request.operand, request.swap, request.remote.lkey};
  } else {
    wr.wr.rdma = {request.remote.addr, request.remote.lkey};
  }
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp, &wr, &bad);
}

int End::receive(std::vector<ibv_sge> list, std::uint64_t id) const {
  ibv_recv_wr wr{id, nullptr, list.data(), static_cast<int>(list.size())};
  ibv_recv_wr* bad = nullptr;
  return srq != nullptr ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad);
}

ibv_wc End::completion() const {
  ibv_wc wc{};
  if (!eventually([&] { return ibv_poll_cq(cq, 1, &wc) == 1; })) {
    throw std::runtime_error("no completion came");
  }
  return wc;
}

ibv_wc_status End::outcome(const Request& request) const {
  if (const int error = post(request)) throw std::runtime_error(std::strerror(error));
  return completion().status;
}

bool End::has_no_completion() const {
  if (find() != nullptr) find()->settle();
  ibv_wc wc{};
  return ibv_poll_cq(cq, 1, &wc) == 0;
}

bool End::gets_event(ibv_event_type type, int wait_ms) const {
  ibv_async_event event{};
  while (is_readable(context->async_fd, wait_ms) && ibv_get_async_event(context, &event) == 0) {
    ibv_ack_async_event(&event);
    if (event.event_type == type) return true;
  }
  return false;
}

void Rules::SetUp() {
  if (model != nullptr) return model->reset();
  int count = 0;
  if (ibv_device** list = ibv_get_device_list(&count)) ibv_free_device_list(list);
  if (count > 0) return;
  if (secure_getenv("CI") != nullptr) FAIL() << "CI lacks the model of a device";
  GTEST_SKIP() << "there is no RDMA device";
}

void Rules::TearDown() {
  a.reset();
  b.reset();
  if (model == nullptr) return;
  EXPECT_EQ(model->take_violations(), std::vector<std::string>{});
  EXPECT_TRUE(model->statistics().live == LiveObjects{});
}

void Rules::open(const Shape& shape) {
  a.reset();
  b.reset();
  int count = 0;
  ibv_device** list = made(ibv_get_device_list(&count), "ibv_get_device_list");
  // Two NICs may be on different networks, so on hardware both ends use one NIC.
  const bool joined = model != nullptr || std::string(list[0]->name).starts_with("rxe");
  a.emplace(list[0], shape);
  b.emplace(list[joined && count > 1 ? 1 : 0], shape);
  ibv_free_device_list(list);
}

void Rules::connect(const Shape& shape, const std::function<void(ibv_qp_attr&)>& change) {
  open(shape);
  ibv_qp_attr attributes = a->attributes_for(*b);
  if (change) change(attributes);
  a->bring_up(attributes);
  b->bring_up(b->attributes_for(*a));
}

Request Rules::write(std::uint32_t length) const {
  return {IBV_WR_RDMA_WRITE, {a->local(0, length)}, b->remote(0, length)};
}

Request Rules::send(std::uint32_t length) const { return {IBV_WR_SEND, {a->local(0, length)}}; }

void Rules::expect_violation(const std::string& words) const {
  if (model == nullptr) return;
  const std::vector<std::string> all = model->take_violations();
  EXPECT_FALSE(all.empty()) << "no violation with: " << words;
  for (const std::string& each : all) EXPECT_NE(each.find(words), std::string::npos) << each;
}

void Rules::expect_strict(int got, int strict, std::initializer_list<int> lenient) const {
  if (model == nullptr && std::find(lenient.begin(), lenient.end(), got) != lenient.end()) {
    std::printf("This device gives %d where the model gives %d.\n", got, strict);
  } else {
    EXPECT_EQ(got, strict);
  }
}

}  // namespace verbs_model
