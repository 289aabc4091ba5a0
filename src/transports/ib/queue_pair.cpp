// Takes a queue pair through its states.
#include "transports/ib/queue_pair.hpp"

#include <algorithm>

#include "base/crypto.hpp"
#include "base/error.hpp"

namespace keel::detail::ib {
namespace {

constexpr std::uint32_t mask_24_bits = 0xffffff;
constexpr int most_reads = 16;
constexpr std::uint8_t most_retries = 6;  // with one more, Soft-RoCE never gives up
constexpr std::uint8_t no_limit = 7;
constexpr std::uint8_t not_ready_delay = 12;  // 0.64 ms

std::uint32_t cut_to(std::uint32_t wanted, int limit) {
  return std::min(wanted, static_cast<std::uint32_t>(std::max(limit, 1)));
}

// The device waits 4.096 us times two to this power for each answer. All its tries take at most
// half of `peer_timeout`, since it may be late by as much again.
std::uint8_t timeout_exponent(Duration peer_timeout) {
  const Duration each_try = peer_timeout / 2 / (most_retries + 1);
  const auto units = static_cast<std::uint64_t>(each_try / std::chrono::nanoseconds(4096));
  return static_cast<std::uint8_t>(std::bit_width(units) - 1);
}

Fault flushed() {
  return {make_error(Status::peer_failed, "its queue pair is in error"), Sign::flush};
}

}  // namespace

std::uint8_t reads_served(const Adapter& adapter) {
  return static_cast<std::uint8_t>(std::min(adapter.limits.max_qp_rd_atom, most_reads));
}

std::optional<Error> QueuePair::create(const Shape& shape, Handler& handler) noexcept {
  destroy();
  const ibv_device_attr& limits = iface_.adapter.limits;
  depth_ = cut_to(shape.depth, limits.max_qp_wr);
  most_pieces_ = cut_to(shape.pieces, std::min(limits.max_sge, limits.max_sge_rd));
  const std::uint32_t own_receives = shape.receives == nullptr ? 1 : 0;
  // No verb tells how much inline data a device takes.
  for (inline_bytes_ = iface_.inline_bytes;; inline_bytes_ = inline_bytes_ / 2 / 32 * 32) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = shape.completions;
    wanted.srq = shape.receives;
    wanted.cap = {depth_, own_receives, most_pieces_, own_receives, inline_bytes_};
    wanted.qp_type = IBV_QPT_RC;
    errno = EINVAL;  // some drivers refuse without setting it
    pair_.reset(ibv_create_qp(iface_.adapter.domain.get(), &wanted));
    if (pair_) {
      inline_bytes_ = std::min(inline_bytes_, wanted.cap.max_inline_data);  // and some give less
      break;
    }
    const int code = errno;
    if (code == EINVAL && inline_bytes_ > 0) continue;
    // Nothing tells a device that has run out of them from a lack of locked memory.
    return or_out_of_memory([&] {
      return verbs_error(fmt::format("cannot make a queue pair, of which {} has at most {}",
                                     iface_.adapter.name, limits.max_qp),
                         code);
    });
  }
  iface_.inline_bytes = inline_bytes_;
  if (!try_allocating([&] { iface_.attach(pair_->qp_num, handler); }))
    return destroy(), out_of_memory();
  posted_ = signalled_ = retired_ = 0;
  silent_ticks_ = 0;
  // At random, so that packets for an earlier queue pair of this number are out of sequence.
  fill_random(writable_bytes_of(name_.first_packet));
  name_ = {pair_->qp_num, name_.first_packet & mask_24_bits};

  ibv_qp_attr initial{};
  initial.qp_state = IBV_QPS_INIT;
  initial.port_num = iface_.adapter.port;
  initial.qp_access_flags = shape.remote_access;
  auto error = modify(initial, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  if (error) destroy();  // one that is still in reset could not be forced into error
  return error;
}

std::optional<Error> QueuePair::connect(const Path& path, const QueueName& peer) noexcept {
  ibv_qp_attr receiving{};
  receiving.qp_state = IBV_QPS_RTR;
  receiving.ah_attr = path.address;
  receiving.path_mtu = path.mtu;
  receiving.dest_qp_num = peer.number & mask_24_bits;
  receiving.rq_psn = peer.first_packet & mask_24_bits;
  receiving.max_dest_rd_atomic = reads_served(iface_.adapter);
  receiving.min_rnr_timer = not_ready_delay;
  receiving.pkey_index = path.pkey.index;
  const int mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER |
                   (path.pkey.index != 0 ? IBV_QP_PKEY_INDEX : 0);
  if (auto error = modify(receiving, mask)) return no_path(iface_.adapter, path, *error);
  ibv_qp_attr sending{};
  sending.qp_state = IBV_QPS_RTS;
  sending.sq_psn = name_.first_packet;
  sending.timeout = timeout_exponent(iface_.config.peer_timeout);
  sending.retry_cnt = most_retries;
  sending.rnr_retry = no_limit;
  sending.max_rd_atomic = static_cast<std::uint8_t>(
      std::min<int>(path.peer_reads, iface_.adapter.limits.max_qp_init_rd_atom));
  return modify(sending, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_MAX_QP_RD_ATOMIC);
}

std::optional<Error> QueuePair::modify(ibv_qp_attr& attributes, int mask) {
  const int code = ibv_modify_qp(pair_.get(), &attributes, mask | IBV_QP_STATE);
  if (code == 0) return std::nullopt;
  return system_error("cannot set a queue pair up", code, Status::unreachable);
}

void QueuePair::force_error() noexcept {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  // If the device refuses even that, only destroying it is a fence.
  if (pair_ && ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE) != 0) destroy();
}

void QueuePair::destroy() noexcept {
  if (pair_) iface_.destroy(std::move(pair_));
}

std::optional<Error> QueuePair::post(std::span<ibv_send_wr> requests) {
  for (std::size_t index = 1; index < requests.size(); ++index) {
    requests[index - 1].next = &requests[index];
  }
  ibv_send_wr* refused = nullptr;
  const int code = ibv_post_send(pair_.get(), requests.data(), &refused);
  if (code == 0) [[likely]]
    return std::nullopt;
  return Error{Status::peer_failed, system_error("the device has refused a request", code).message};
}

Error no_path(const Adapter& adapter, const Path& path, const Error& why) noexcept {
  return or_out_of_memory([&] {
    return make_error(why.status, "{} has no path to {}: {}", adapter.name, to_string(path),
                      why.message);
  });
}

Fault explain(const ibv_wc& completion) {
  if (completion.status == IBV_WC_WR_FLUSH_ERR) return flushed();
  if (completion.status == IBV_WC_RETRY_EXC_ERR) {
    return {make_error(Status::peer_failed, "its device does not answer: it is down or cut off")};
  }
  if (completion.status == IBV_WC_LOC_LEN_ERR && ReceiveQueue::slot_of(completion) != nullptr) {
    return {make_error(Status::protocol_error, "it sent more than a receive buffer holds")};
  }
  return {make_error(Status::peer_failed, "a request has failed in the device: {}",
                     ibv_wc_status_str(completion.status))};
}

Fault explain(ibv_event_type event) {
  if (event == IBV_EVENT_QP_LAST_WQE_REACHED) return flushed();
  return {
      make_error(Status::peer_failed, "{}: {}", flushed().error.message, ibv_event_type_str(event)),
      Sign::event};
}

}  // namespace keel::detail::ib
