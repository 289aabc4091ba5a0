// Makes, polls and arms completion queues.
#include "transports/ib/completions.hpp"

#include <algorithm>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace keel::detail::ib {
namespace {

constexpr int poll_batch = 32;
// Devices add one entry, and round up to a power of two.
constexpr int first_capacity = 4095;

}  // namespace

std::optional<Error> Completions::open() {
  const StdioGuard guard;
  channel_.reset(ibv_create_comp_channel(adapter_.context.get()));
  if (!channel_) return system_error("cannot make a completion channel", errno);
  return make_non_blocking(channel_->fd);
}

Result<ibv_cq*> Completions::reserve(int entries) {
  // Now, while running out of memory costs only this lane.
  const std::size_t total = reserved_ + static_cast<std::size_t>(entries);
  if (collected_.capacity() < total + poll_batch) collected_.reserve(2 * total + poll_batch);
  for (Queue& queue : queues_) {
    if (queue.capacity - queue.reserved < entries) continue;
    queue.reserved += entries;
    reserved_ = total;
    return queue.handle.get();
  }
  const int capacity = std::min(queues_.empty() ? first_capacity : 4 * queues_.back().capacity + 3,
                                adapter_.limits.max_cqe);
  if (capacity < entries) {
    return make_error(Status::unreachable, "the completion queues of {} are too short",
                      adapter_.name);
  }
  Owned<ibv_cq> made(ibv_create_cq(adapter_.context.get(), capacity, nullptr, channel_.get(), 0));
  if (!made) return verbs_error("cannot make a completion queue", errno);
  queues_.push_back({std::move(made), capacity, entries});
  reserved_ = total;
  return queues_.back().handle.get();
}

void Completions::release(const ibv_cq* queue, int entries) noexcept {
  reserved_ -= static_cast<std::size_t>(entries);
  for (Queue& each : queues_) {
    if (each.handle.get() == queue) each.reserved -= entries;
  }
}

// Only a peer that sends beyond its credits can make this allocate.
bool Completions::make_room() noexcept {
  if (collected_.capacity() < end_ + poll_batch) {
    std::size_t kept = 0;
    for (const ibv_wc& completion : waiting()) {
      if (completion.qp_num != 0) collected_[kept++] = completion;
    }
    first_ = 0;
    end_ = kept;
  }
  is_broken_ |=
      !try_allocating([&] { collected_.resize(std::max(collected_.size(), end_ + poll_batch)); });
  return collected_.size() >= end_ + poll_batch;
}

bool Completions::collect() {
  if (empty()) first_ = end_ = 0;
  bool may_have_more = false;
  for (const Queue& queue : queues_) {
    if (queue.reserved == 0) continue;
    if (collected_.size() < end_ + poll_batch && !make_room()) return false;
    const int count = ibv_poll_cq(queue.handle.get(), poll_batch, &collected_[end_]);
    is_broken_ |= count < 0;
    end_ += static_cast<std::size_t>(std::max(count, 0));
    may_have_more |= count == poll_batch;
  }
  return may_have_more;
}

void Completions::arm() {
  for (Queue& queue : queues_) {
    if (queue.reserved == 0 || std::exchange(queue.is_armed, true)) continue;
    is_broken_ |= ibv_req_notify_cq(queue.handle.get(), 0) != 0;
  }
}

void Completions::take_notices() {
  ibv_cq* noticed = nullptr;
  void* unused = nullptr;
  while (ibv_get_cq_event(channel_.get(), &noticed, &unused) == 0) {
    ibv_ack_cq_events(noticed, 1);
    for (Queue& queue : queues_) queue.is_armed &= queue.handle.get() != noticed;
  }
  is_broken_ |= errno != EAGAIN && errno != EINTR;
}

}  // namespace keel::detail::ib
