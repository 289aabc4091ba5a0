// Takes a QP through its states.
#include "transports/ib/queue_pair.hpp"

#include <algorithm>

#include "base/crypto.hpp"
#include "base/error.hpp"

namespace keel::detail::ib {
namespace {

constexpr std::uint32_t mask_24_bits = 0xffffff;
constexpr int most_reads = 16;
constexpr std::uint8_t retry_count = 6;  // with one more, Soft-RoCE never gives up
constexpr std::uint8_t infinite_rnr_retry = 7;
constexpr std::uint8_t rnr_timer_code = 12;  // 0.64 ms

std::uint32_t cap_at(std::uint32_t wanted, int limit) {
  return std::min(wanted, static_cast<std::uint32_t>(std::max(limit, 1)));
}

// The ACK timeout is 4.096 us times two to this power. All retries together take at most half of
// `peer_timeout`, since a NIC may wait twice as long as it is told.
std::uint8_t timeout_exponent(Duration peer_timeout) {
  const Duration each_try = peer_timeout / 2 / (retry_count + 1);
  const auto units = static_cast<std::uint64_t>(each_try / std::chrono::nanoseconds(4096));
  return static_cast<std::uint8_t>(std::bit_width(units) - 1);
}

Fault flushed() {
  return {make_error(Status::peer_failed, "its queue pair is in error"), Evidence::flush};
}

}  // namespace

Duration ack_timeout(Duration peer_timeout) {
  return std::chrono::nanoseconds(std::int64_t{4096} << timeout_exponent(peer_timeout));
}

std::uint8_t max_dest_rd_atomic(const Nic& nic) {
  return static_cast<std::uint8_t>(std::min(nic.limits.max_qp_rd_atom, most_reads));
}

std::optional<Error> QueuePair::create(const Attributes& attributes, QpHandler& handler) noexcept {
  destroy();
  const ibv_device_attr& limits = iface_.nic.limits;
  depth_ = cap_at(attributes.depth, limits.max_qp_wr);
  max_sges_ = cap_at(attributes.sges, std::min(limits.max_sge, limits.max_sge_rd));
  const std::uint32_t rq_depth = attributes.srq == nullptr ? 1 : 0;
  // The inline limit cannot be queried, so creation is retried with ever smaller values.
  for (inline_bytes_ = iface_.inline_bytes;; inline_bytes_ = inline_bytes_ / 2 / 32 * 32) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = attributes.cq;
    wanted.srq = attributes.srq;
    wanted.cap = {depth_, rq_depth, max_sges_, rq_depth, inline_bytes_};
    wanted.qp_type = IBV_QPT_RC;
    errno = EINVAL;  // some drivers refuse without setting it
    qp_.reset(ibv_create_qp(iface_.nic.domain.get(), &wanted));
    if (qp_) {
      inline_bytes_ = std::min(inline_bytes_, wanted.cap.max_inline_data);  // some grant less
      break;
    }
    const int code = errno;
    if (code == EINVAL && inline_bytes_ > 0) continue;
    // Running out of QPs and running out of locked memory give the same errno.
    return or_out_of_memory([&] {
      return verbs_error(fmt::format("cannot make a queue pair, of which {} has at most {}",
                                     iface_.nic.name, limits.max_qp),
                         code);
    });
  }
  iface_.inline_bytes = inline_bytes_;
  if (!try_allocating([&] { iface_.attach(qp_->qp_num, handler); }))
    return destroy(), out_of_memory();
  posted_ = signalled_ = retired_ = 0;
  silent_ticks_ = stall_checks_ = 0;
  // The first PSN is random, so that packets for an earlier QP with this QPN are out of sequence.
  fill_random(writable_bytes_of(id_.psn));
  id_ = {qp_->qp_num, id_.psn & mask_24_bits};

  ibv_qp_attr initial{};
  initial.qp_state = IBV_QPS_INIT;
  initial.port_num = iface_.nic.port;
  initial.qp_access_flags = attributes.remote_access;
  auto error = modify(initial, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  if (error) destroy();  // a QP in the RESET state cannot be moved to error
  return error;
}

std::optional<Error> QueuePair::connect_as_responder(const Path& path, const QpId& peer) noexcept {
  ibv_qp_attr rtr{};
  rtr.qp_state = IBV_QPS_RTR;
  rtr.ah_attr = path.address;
  rtr.path_mtu = path.mtu;
  rtr.dest_qp_num = peer.qpn & mask_24_bits;
  rtr.rq_psn = peer.psn & mask_24_bits;
  rtr.max_dest_rd_atomic = max_dest_rd_atomic(iface_.nic);
  rtr.min_rnr_timer = rnr_timer_code;
  rtr.pkey_index = path.pkey.index;
  const int mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER |
                   (path.pkey.index != 0 ? IBV_QP_PKEY_INDEX : 0);
  if (auto error = modify(rtr, mask)) return no_path(iface_.nic, path, *error);
  return std::nullopt;
}

std::optional<Error> QueuePair::connect(const Path& path, const QpId& peer) noexcept {
  if (auto error = connect_as_responder(path, peer)) return error;
  ibv_qp_attr rts{};
  rts.qp_state = IBV_QPS_RTS;
  rts.sq_psn = id_.psn;
  rts.timeout = timeout_exponent(iface_.config.peer_timeout);
  rts.retry_cnt = retry_count;
  rts.rnr_retry = infinite_rnr_retry;
  rts.max_rd_atomic = static_cast<std::uint8_t>(
      std::min<int>(path.peer_rd_atomic, iface_.nic.limits.max_qp_init_rd_atom));
  return modify(rts, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                         IBV_QP_MAX_QP_RD_ATOMIC);
}

std::optional<Error> QueuePair::modify(ibv_qp_attr& attributes, int mask) {
  const int code = ibv_modify_qp(qp_.get(), &attributes, mask | IBV_QP_STATE);
  if (code == 0) return std::nullopt;
  return system_error("cannot set a queue pair up", code, Status::unreachable);
}

bool QueuePair::force_error() noexcept {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  // If the NIC refuses the transition, only destroying the QP stops it.
  if (qp_ && ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE) != 0) destroy();
  return qp_ != nullptr;
}

void QueuePair::destroy() noexcept {
  if (qp_) iface_.destroy(std::move(qp_));
}

std::optional<Error> QueuePair::post(std::span<ibv_send_wr> requests) {
  for (std::size_t index = 1; index < requests.size(); ++index) {
    requests[index - 1].next = &requests[index];
  }
  ibv_send_wr* refused = nullptr;
  const int code = ibv_post_send(qp_.get(), requests.data(), &refused);
  if (code == 0) [[likely]]
    return std::nullopt;
  // A later completion must not retire the refused WRs, as if they had succeeded unsignalled.
  if (refused != nullptr) posted_ = (refused->wr_id >> 1) - 1;
  signalled_ = std::min(signalled_, posted_);
  return Error{Status::peer_failed, system_error("the device has refused a request", code).message};
}

Error no_path(const Nic& nic, const Path& path, const Error& why) noexcept {
  return or_out_of_memory([&] {
    return make_error(why.status, "{} has no path to {}: {}", nic.name, to_string(path),
                      why.message);
  });
}

Fault explain(const ibv_wc& completion) {
  if (completion.status == IBV_WC_WR_FLUSH_ERR) return flushed();
  if (completion.status == IBV_WC_RETRY_EXC_ERR) {
    return {make_error(Status::peer_failed, "its device does not answer: it is down or cut off")};
  }
  if (completion.status == IBV_WC_LOC_LEN_ERR && Srq::buffer_of(completion) != nullptr) {
    return {make_error(Status::protocol_error, "it sent more than a receive buffer holds")};
  }
  return {make_error(Status::peer_failed, "a request has failed in the device: {}",
                     ibv_wc_status_str(completion.status))};
}

Fault explain(ibv_event_type event) {
  if (event == IBV_EVENT_QP_LAST_WQE_REACHED) return flushed();
  return {
      make_error(Status::peer_failed, "{}: {}", flushed().error.message, ibv_event_type_str(event)),
      Evidence::event};
}

}  // namespace keel::detail::ib
