// Grows the shared receive queue as credits are promised, and posts its buffers in batches.
#include "transports/ib/receive_queue.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "transports/ib/wire.hpp"

namespace keel::detail::ib {

ReceiveQueue::ReceiveQueue(const Adapter& adapter, const Config& config)
    : adapter_(adapter), config_(config), slots_(*adapter.domain) {}

std::optional<Error> ReceiveQueue::open() {
  // Few devices can resize it, and many round up to one more than this.
  constexpr int most_buffers = 32767;
  capacity_ = static_cast<std::size_t>(std::clamp(adapter_.limits.max_srq_wr, 0, most_buffers));
  ibv_srq_init_attr wanted{};
  wanted.attr.max_wr = static_cast<std::uint32_t>(capacity_);
  wanted.attr.max_sge = 1;
  queue_.reset(ibv_create_srq(adapter_.domain.get(), &wanted));
  if (!queue_) return verbs_error("cannot make a shared receive queue", errno);
  return std::nullopt;
}

// Half of the queue is kept for further lanes.
std::size_t ReceiveQueue::budget() const noexcept {
  const std::size_t total = std::min(config_.ib_receive_memory_bytes / slot_bytes, capacity_ / 2);
  return total - std::min(total, promised_ + spare);
}

std::optional<Error> ReceiveQueue::promise(std::size_t count) {
  const std::size_t needed = promised_ + count + spare;
  if (needed > capacity_) {
    return make_error(Status::limit_reached, "all {} receive buffers of {} are promised to peers",
                      capacity_, adapter_.name);
  }
  for (; owned_ < needed; ++owned_) {
    if (auto error = slots_.has_free() ? std::nullopt : slots_.grow()) return error;
    recycle(slots_.take());
  }
  post();
  if (fault_ != 0) return system_error("cannot post receive buffers", fault_);
  promised_ += count;
  return std::nullopt;
}

void ReceiveQueue::post() noexcept {
  const std::size_t count = std::exchange(batched_, 0);
  if (count == 0) return;
  std::array<ibv_sge, batch_size> pieces;
  std::array<ibv_recv_wr, batch_size> requests;
  for (std::size_t index = 0; index < count; ++index) {
    pieces[index] = batch_[index]->first(slot_bytes);
    requests[index] = {.wr_id = reinterpret_cast<std::uintptr_t>(batch_[index]) + 1,
                       .next = index + 1 < count ? &requests[index + 1] : nullptr,
                       .sg_list = &pieces[index],
                       .num_sge = 1};
  }
  ibv_recv_wr* refused = nullptr;
  if (const int code = ibv_post_srq_recv(queue_.get(), requests.data(), &refused)) fault_ = code;
}

}  // namespace keel::detail::ib
