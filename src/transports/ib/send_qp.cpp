// Sends within the peer's credits, and delivers what has been received.
#include "transports/ib/send_qp.hpp"

#include <algorithm>
#include <bit>

#include "base/assert.hpp"
#include "base/bytes.hpp"
#include "mem/gatherer.hpp"

namespace keel::detail::ib {
namespace {

constexpr std::uint32_t send_depth = 128;
constexpr std::size_t chunks_per_post = 16;
// A new lane gets at most 1/32 of the SRQ's budget, so that windows shrink as peers are added.
constexpr std::size_t first_share = 32;
constexpr std::size_t largest_first_window = 64;

void copy_part(std::byte* to, ConstBytes part) noexcept {
  copy_bytes(to, part.data(), part.size());
}

}  // namespace

SendQp::~SendQp() {
  qp_.destroy();
  for (; !in_flight_.empty(); in_flight_.pop_front()) iface_.give_back(*in_flight_.front().bounce);
  if (window_.size() > 0) iface_.srq.release(window_.size() + 1U);
  iface_.cqs.release(cq_, entries_);
}

std::optional<Error> SendQp::open(int other_entries) {
  in_flight_.set_capacity(send_depth);
  const int entries = other_entries + static_cast<int>(send_depth) + CreditWindow::most_size + 1;
  const Result<ibv_cq*> queue = iface_.cqs.reserve(entries);
  if (!queue) return queue.error();
  cq_ = *queue;
  entries_ = entries;

  if (auto error = iface_.srq.reserve(CreditWindow::least_size + 1)) return error;
  window_ = CreditWindow(CreditWindow::least_size);
  // The peer's keepalive probes are zero-length RDMA writes.
  return qp_.create({cq_, iface_.srq.handle(), send_depth, 1, IBV_ACCESS_REMOTE_WRITE}, *this);
}

void SendQp::widen_window() {
  grow_window_to(std::min(iface_.srq.budget() / first_share, largest_first_window));
}

bool SendQp::may_send() noexcept {
  if (credits_ > 0 && qp_.room() > 0 && !is_broken_) [[likely]]
    return true;
  has_refused_ = true;
  return false;
}

// A WR with a bounce buffer is always signalled, or an idle lane would never free the buffer.
void SendQp::prepare(ibv_send_wr& request, Content content, BounceBuffer* bounce) {
  const bool is_last_credit = content != Content::grant && --credits_ == 0;
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.imm_data = std::bit_cast<std::uint32_t>(ImmData{
      content, is_last_credit ? ImmData::last_credit : std::uint8_t{0}, window_.take_credits()});
  qp_.assign_id(request, bounce != nullptr);
  if (bounce != nullptr) in_flight_.push_back({qp_.posted(), bounce});
}

void SendQp::post(std::span<ibv_send_wr> requests) {
  if (auto error = qp_.post(requests)) return fail({std::move(*error)});
  if (lane_ != nullptr) iface_.check_soon(*lane_);
}

bool SendQp::try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) {
  KEEL_ASSERT(frame_bytes <= bounce_bytes);  // the eager limit ensures this
  if (!may_send()) return false;
  std::array<std::byte, most_inline_bytes> small;
  const bool is_inline = frame_bytes <= qp_.inline_bytes();
  BounceBuffer* bounce = is_inline ? nullptr : iface_.take_bounce(*lane_);
  if (!is_inline && bounce == nullptr) return false;

  const BounceBuffer place = is_inline ? BounceBuffer{small.data(), 0} : *bounce;
  copy_bytes(place.data, head.data(), head.size());
  Gatherer(payload).fill({place.data + head.size(), frame_bytes - head.size()}, copy_part);
  ibv_sge piece = place.first(frame_bytes);
  ibv_send_wr request{};
  request.sg_list = &piece;
  request.num_sge = 1;
  request.send_flags = is_inline ? IBV_SEND_INLINE : 0;
  prepare(request, Content::frame, bounce);
  post({&request, 1});
  iface_.counters.ib_bytes_sent += frame_bytes;
  return !is_broken_;
}

std::size_t SendQp::try_stream(StreamId stream, Pieces pieces) {
  std::array<ibv_sge, chunks_per_post> chunks;
  std::array<ibv_send_wr, chunks_per_post> requests;
  Gatherer source(pieces);
  std::size_t count = 0;
  std::size_t taken_bytes = 0;
  for (; count < chunks_per_post && !source.is_done() && may_send(); ++count) {
    BounceBuffer* bounce = iface_.take_bounce(*lane_);
    if (bounce == nullptr) break;
    std::memcpy(bounce->data, &stream, sizeof stream);
    const std::size_t size_bytes =
        source.fill({bounce->data + sizeof stream, bounce_bytes - sizeof stream}, copy_part);
    taken_bytes += size_bytes;
    chunks[count] = bounce->first(sizeof stream + size_bytes);
    requests[count] = {};
    requests[count].sg_list = &chunks[count];
    requests[count].num_sge = 1;
    prepare(requests[count], Content::chunk, bounce);
  }
  if (count > 0) post(std::span(requests).first(count));
  iface_.counters.ib_bytes_sent += taken_bytes;
  return taken_bytes;
}

void SendQp::grant_if_due() {
  if (!window_.grant_is_due() || qp_.room() == 0 || is_broken_) return;
  window_.note_grant();
  ibv_send_wr request{};
  prepare(request, Content::grant, nullptr);
  post({&request, 1});
}

// The peer's NIC acknowledges a zero-length RDMA write, with no SRQ buffer and no `progress`.
void SendQp::probe() {
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_WRITE;
  qp_.assign_id(request, true);
  post({&request, 1});
}

int SendQp::on_tick() {
  const int silent_ticks = qp_.count_silence();
  if (!std::exchange(has_completed_, false) && !qp_.awaits_completion() && !is_broken_) probe();
  return silent_ticks;
}

int SendQp::on_stall_check() {
  if (qp_.has_unsignalled() && !qp_.awaits_completion() && !is_broken_) probe();
  return qp_.count_stall_check();
}

void SendQp::linger(const std::function<bool()>& is_peer_there) {
  if (is_broken_ || qp_.posted() == qp_.retired() || !is_peer_there()) return;
  if (qp_.has_unsignalled()) probe();
  if (!is_broken_) qp_.await_last(is_peer_there);
}

void SendQp::close() noexcept {
  lane_ = nullptr;
  is_broken_ = true;
  qp_.force_error();
}

void SendQp::fail(const Fault& fault) {
  is_broken_ = true;
  if (lane_ == nullptr) return;
  lane_->set_failed(fault.error, fault.evidence);
  if (fault.error.status == Status::protocol_error) lane_ = nullptr;
}

void SendQp::on_async_event(ibv_event_type event) {
  is_drained_ |= event == IBV_EVENT_QP_LAST_WQE_REACHED;
  fail(explain(event));
}

bool SendQp::on_completion(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) fail(explain(completion));
  if (completion.status != IBV_WC_SUCCESS || lane_ == nullptr) return false;
  has_completed_ = true;
  const BounceBuffer* bounce = Srq::buffer_of(completion);
  if (bounce == nullptr) return on_sent(completion);
  return on_received(completion, {bounce->data, completion.byte_len});
}

bool SendQp::on_sent(const ibv_wc& completion) {
  qp_.retire(completion);
  for (; !in_flight_.empty() && in_flight_.front().request <= qp_.retired();
       in_flight_.pop_front()) {
    iface_.give_back(*in_flight_.front().bounce);
  }
  grant_if_due();
  return wake_sender();
}

bool SendQp::on_received(const ibv_wc& completion, ConstBytes bytes) {
  const auto imm = std::bit_cast<ImmData>(completion.imm_data);
  credits_ += imm.credits;
  // An RDMA write with immediate data also consumes an SRQ buffer, but does not fill it.
  if (completion.opcode != IBV_WC_RECV || (completion.wc_flags & IBV_WC_WITH_IMM) == 0 ||
      credits_ > UINT16_MAX || (imm.content != Content::grant && !window_.spend())) {
    fail({make_error(Status::protocol_error,
                     "it sent a message with no label, or beyond its credits")});
    return false;
  }
  if ((imm.flags & ImmData::last_credit) != 0) grow_window_to(std::size_t{2} * window_.size());
  const bool has_delivered = imm.content != Content::grant && deliver(imm.content, bytes);
  grant_if_due();
  return wake_sender() || has_delivered;
}

bool SendQp::deliver(Content content, ConstBytes bytes) {
  Reader reader(bytes);
  StreamId stream{};
  if (content == Content::frame && !bytes.empty()) {
    lane_->lane_sink().on_frame(bytes);
  } else if (content == Content::chunk && reader.read(stream) && !reader.rest().empty()) {
    lane_->lane_sink().on_stream(stream, reader.rest());
  } else {
    fail({make_error(Status::protocol_error,
                     "it sent a message of an unknown kind, or an empty one")});
    return false;
  }
  return true;
}

bool SendQp::wake_sender() {
  if (!has_refused_ || credits_ == 0 || qp_.room() == 0 || is_broken_) return false;
  has_refused_ = false;
  lane_->lane_sink().on_writable();
  return true;
}

void SendQp::grow_window_to(std::size_t size) {
  size = std::clamp<std::size_t>(size, window_.size(), CreditWindow::most_size);
  const auto more =
      static_cast<std::uint16_t>(std::min(size - window_.size(), iface_.srq.budget()));
  if (more > 0 && !iface_.srq.reserve(more).has_value()) window_.enlarge(more);
}

}  // namespace keel::detail::ib
