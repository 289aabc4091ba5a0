// Two ends of a connection in raw verbs, on the model or on a real device.
#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <thread>

#include "verbs_model/control.hpp"

namespace verbs_model {

inline constexpr unsigned remote_rights =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned all_rights = IBV_ACCESS_LOCAL_WRITE | remote_rights;
inline constexpr std::uint32_t memory_bytes = 1 << 20;
inline constexpr int wait_limit_ms = 20'000;
inline constexpr int init_mask =
    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
inline constexpr int rtr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
inline constexpr int rts_mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
                                IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;

bool eventually(const std::function<bool()>& condition);
bool is_readable(int descriptor, int wait_ms);
std::uint8_t* map_memory(std::size_t bytes, void* at = nullptr);

struct Shape {
  bool shared_receives = true;
  std::uint32_t receives = 16;
  int completions = 256;
};

struct Request {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::vector<ibv_sge> list{};
  ibv_sge remote{};  // with an rkey
  unsigned flags = IBV_SEND_SIGNALED;
  std::uint64_t id = 1;
  std::uint64_t operand = 0;  // also the immediate data
  std::uint64_t swap = 0;
};

/// A context with one object of each kind. Its memory has a device address of its own.
struct End {
  End(ibv_device* device, const Shape& shape);
  ~End();
  End(const End&) = delete;
  End& operator=(const End&) = delete;

  ibv_qp_init_attr queue_pair_wishes() const;
  /// What every transition needs to reach `peer`.
  ibv_qp_attr attributes_for(const End& peer) const;
  int move_to(ibv_qp_state target, ibv_qp_attr attributes = {}, int mask = IBV_QP_STATE) const;
  void bring_up(const ibv_qp_attr& attributes) const;
  ibv_qp_state state() const;
  void destroy_queue_pair();

  /// Registers its memory once more, until its own end.
  ibv_mr* add_region(unsigned access, ibv_pd* domain = nullptr);
  ibv_sge local(std::uint32_t offset, std::uint32_t length, const ibv_mr* region = nullptr) const;
  ibv_sge remote(std::uint32_t offset, std::uint32_t length, const ibv_mr* region = nullptr) const;
  void fill(std::uint8_t salt) const;

  int post(Request request) const;
  int receive(std::vector<ibv_sge> list, std::uint64_t id = 1) const;
  ibv_wc completion() const;
  ibv_wc_status outcome(const Request& request) const;
  bool has_no_completion() const;
  /// Reads and acknowledges events until one of this type comes.
  bool gets_event(ibv_event_type type, int wait_ms = wait_limit_ms) const;

  static constexpr std::uint64_t device_address = 0x5000'0000'0000;
  ibv_context* context = nullptr;
  ibv_device_attr limits{};
  ibv_port_attr port{};
  ibv_gid_entry gid{};
  ibv_pd* pd = nullptr;
  ibv_comp_channel* channel = nullptr;
  ibv_cq* cq = nullptr;
  ibv_srq* srq = nullptr;
  ibv_qp* qp = nullptr;
  ibv_qp_cap cap{};
  std::uint32_t receive_places = 0;
  std::uint8_t* memory = nullptr;
  std::vector<ibv_mr*> regions;
};

/// Rules that need no control, and so are also held against real devices.
class Rules : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  void open(const Shape& shape = {});
  /// `change` edits the attributes of `a`.
  void connect(const Shape& shape = {}, const std::function<void(ibv_qp_attr&)>& change = {});
  Request write(std::uint32_t length) const;
  Request send(std::uint32_t length) const;
  /// On the model: there were violations, and each has these words.
  void expect_violation(const std::string& words) const;
  /// The model gives `strict`; a real device may also give `lenient`.
  void expect_strict(int got, int strict, std::initializer_list<int> lenient) const;

  Control* const model = find();
  std::optional<End> a;
  std::optional<End> b;
};

class Controls : public Rules {
 protected:
  void SetUp() override {
    if (model == nullptr) GTEST_SKIP() << "this needs the model";
    Rules::SetUp();
  }
};

}  // namespace verbs_model
