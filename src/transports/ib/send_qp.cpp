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
// A new lane gets this share of the buffers that are left, so that windows shrink as peers
// multiply.
constexpr std::size_t first_share = 32;
constexpr std::size_t largest_first_window = 64;

void copy_part(std::byte* to, ConstBytes part) noexcept {
  copy_bytes(to, part.data(), part.size());
}

}  // namespace

SendQp::~SendQp() {
  pair_.destroy();
  for (; !borrowed_.empty(); borrowed_.pop_front()) iface_.give_back(*borrowed_.front().slot);
  if (window_.size() > 0) iface_.receives.withdraw(window_.size() + 1U);
  iface_.completions.release(completions_, entries_);
}

std::optional<Error> SendQp::open(int other_entries) {
  borrowed_.set_capacity(send_depth);
  const int entries = other_entries + static_cast<int>(send_depth) + Window::most_size + 1;
  const Result<ibv_cq*> queue = iface_.completions.reserve(entries);
  if (!queue) return queue.error();
  completions_ = *queue;
  entries_ = entries;

  if (auto error = iface_.receives.promise(Window::least_size + 1)) return error;
  window_ = Window(Window::least_size);
  // The peer's probes are writes of no bytes.
  return pair_.create(
      {completions_, iface_.receives.handle(), send_depth, 1, IBV_ACCESS_REMOTE_WRITE}, *this);
}

void SendQp::widen_window() {
  grow_window_to(std::min(iface_.receives.budget() / first_share, largest_first_window));
}

bool SendQp::may_send() noexcept {
  if (credits_ > 0 && pair_.room() > 0 && !is_broken_) [[likely]]
    return true;
  has_refused_ = true;
  return false;
}

Slot* SendQp::take_slot() { return iface_.take_slot(*lane_); }

// A request with a slot always asks for its completion, or an idle lane would keep the slot.
void SendQp::prepare(ibv_send_wr& request, Content content, Slot* slot) {
  const bool is_last_credit = content != Content::grant && --credits_ == 0;
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.imm_data = std::bit_cast<std::uint32_t>(Label{
      content, is_last_credit ? Label::last_credit : std::uint8_t{0}, window_.take_credits()});
  pair_.number(request, slot != nullptr);
  if (slot != nullptr) borrowed_.push_back({pair_.posted(), slot});
}

void SendQp::post(std::span<ibv_send_wr> requests) {
  if (auto error = pair_.post(requests)) fail({std::move(*error)});
}

bool SendQp::try_send(ConstBytes head, Pieces payload, std::size_t frame_bytes) {
  KEEL_ASSERT(frame_bytes <= slot_bytes);  // the eager limit sees to that
  if (!may_send()) return false;
  std::array<std::byte, most_inline_bytes> small;
  const bool is_inline = frame_bytes <= pair_.inline_bytes();
  Slot* slot = is_inline ? nullptr : take_slot();
  if (!is_inline && slot == nullptr) return false;

  const Slot place = is_inline ? Slot{small.data(), 0} : *slot;
  copy_bytes(place.data, head.data(), head.size());
  Gatherer(payload).fill({place.data + head.size(), frame_bytes - head.size()}, copy_part);
  ibv_sge piece = place.first(frame_bytes);
  ibv_send_wr request{};
  request.sg_list = &piece;
  request.num_sge = 1;
  request.send_flags = is_inline ? IBV_SEND_INLINE : 0;
  prepare(request, Content::frame, slot);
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
    Slot* slot = take_slot();
    if (slot == nullptr) break;
    std::memcpy(slot->data, &stream, sizeof stream);
    const std::size_t size_bytes =
        source.fill({slot->data + sizeof stream, slot_bytes - sizeof stream}, copy_part);
    taken_bytes += size_bytes;
    chunks[count] = slot->first(sizeof stream + size_bytes);
    requests[count] = {};
    requests[count].sg_list = &chunks[count];
    requests[count].num_sge = 1;
    prepare(requests[count], Content::chunk, slot);
  }
  if (count > 0) post(std::span(requests).first(count));
  iface_.counters.ib_bytes_sent += taken_bytes;
  return taken_bytes;
}

void SendQp::grant_if_due() {
  if (!window_.grant_is_due() || pair_.room() == 0 || is_broken_) return;
  window_.note_grant();
  ibv_send_wr request{};
  prepare(request, Content::grant, nullptr);
  post({&request, 1});
}

// The peer's device answers it, with no receive buffer and no help from the peer's program.
void SendQp::probe() {
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_WRITE;
  pair_.number(request, true);
  post({&request, 1});
}

int SendQp::on_tick() {
  const int silent_ticks = pair_.count_silence();
  if (!std::exchange(has_heard_, false) && !pair_.awaits_completion() && !is_broken_) probe();
  return silent_ticks;
}

void SendQp::deliver_rest(const std::function<bool()>& is_peer_there) {
  if (is_broken_ || pair_.posted() == pair_.retired() || !is_peer_there()) return;
  if (pair_.has_unsignalled()) probe();
  if (!is_broken_) pair_.await_last(is_peer_there);
}

void SendQp::close() noexcept {
  lane_ = nullptr;
  is_broken_ = true;
  pair_.force_error();
}

void SendQp::fail(const Fault& fault) {
  is_broken_ = true;
  if (lane_ == nullptr) return;
  lane_->set_failed(fault.error, fault.sign);
  if (fault.error.status == Status::protocol_error) lane_ = nullptr;
}

void SendQp::on_fault(ibv_event_type event) {
  is_drained_ |= event == IBV_EVENT_QP_LAST_WQE_REACHED;
  fail(explain(event));
}

bool SendQp::on_completion(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) fail(explain(completion));
  if (completion.status != IBV_WC_SUCCESS || lane_ == nullptr) return false;
  has_heard_ = true;
  const Slot* slot = ReceiveQueue::slot_of(completion);
  if (slot == nullptr) return on_sent(completion);
  return on_received(completion, {slot->data, completion.byte_len});
}

bool SendQp::on_sent(const ibv_wc& completion) {
  pair_.retire(completion);
  for (; !borrowed_.empty() && borrowed_.front().request <= pair_.retired();
       borrowed_.pop_front()) {
    iface_.give_back(*borrowed_.front().slot);
  }
  grant_if_due();
  return wake_sender();
}

bool SendQp::on_received(const ibv_wc& completion, ConstBytes bytes) {
  const auto label = std::bit_cast<Label>(completion.imm_data);
  credits_ += label.credits;
  // A write with immediate data takes a buffer too, but leaves it as it was.
  if (completion.opcode != IBV_WC_RECV || (completion.wc_flags & IBV_WC_WITH_IMM) == 0 ||
      credits_ > UINT16_MAX || (label.content != Content::grant && !window_.spend())) {
    fail({make_error(Status::protocol_error,
                     "it sent a message with no label, or beyond its credits")});
    return false;
  }
  if ((label.flags & Label::last_credit) != 0) grow_window_to(std::size_t{2} * window_.size());
  const bool has_delivered = label.content != Content::grant && deliver(label.content, bytes);
  grant_if_due();
  return wake_sender() || has_delivered;
}

bool SendQp::deliver(Content content, ConstBytes bytes) {
  Reader reader(bytes);
  StreamId stream{};
  if (content == Content::frame && !bytes.empty()) {
    lane_->listener().on_frame(bytes);
  } else if (content == Content::chunk && reader.read(stream) && !reader.rest().empty()) {
    lane_->listener().on_stream(stream, reader.rest());
  } else {
    fail({make_error(Status::protocol_error,
                     "it sent a message of an unknown kind, or an empty one")});
    return false;
  }
  return true;
}

bool SendQp::wake_sender() {
  if (!has_refused_ || credits_ == 0 || pair_.room() == 0 || is_broken_) return false;
  has_refused_ = false;
  lane_->listener().on_writable();
  return true;
}

void SendQp::grow_window_to(std::size_t size) {
  size = std::clamp<std::size_t>(size, window_.size(), Window::most_size);
  const auto more =
      static_cast<std::uint16_t>(std::min(size - window_.size(), iface_.receives.budget()));
  if (more > 0 && !iface_.receives.promise(more).has_value()) window_.enlarge(more);
}

}  // namespace keel::detail::ib
