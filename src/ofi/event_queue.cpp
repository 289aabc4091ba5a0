// A queue under a mutex of its own, since it belongs to no domain.
#include "ofi/event_queue.hpp"

#include <poll.h>

#include <algorithm>
#include <chrono>

namespace keel::ofi {
namespace {

fi_ops event_queue_basics = basic_table<EventQueue>(unsupported, unlocked<&EventQueue::control>);
fi_ops_eq event_queue_calls = {
    .size = sizeof(fi_ops_eq),
    .read = unlocked<&EventQueue::read>,
    .readerr = [](fid_eq*, fi_eq_err_entry*, std::uint64_t) -> ssize_t { return -FI_EAGAIN; },
    .write = unlocked<&EventQueue::write>,
    .sread = unlocked<&EventQueue::wait>,
    .strerror = explain<fid_eq>};

}  // namespace

int EventQueue::open(Fabric& fabric, fi_eq_attr* attributes, fid_eq** result, void* context) {
  if (attributes == nullptr) return -FI_EINVAL;
  if (!WaitObject::is_supported(attributes->wait_obj)) return -FI_ENOSYS;
  *result = new EventQueue(fabric, attributes->wait_obj, context);
  return 0;
}

EventQueue::EventQueue(Fabric& fabric, fi_wait_obj kind, void* context)
    : Object(FI_CLASS_EQ, context, event_queue_basics), fabric_(use(fabric)), wait_object_(kind) {
  ops = &event_queue_calls;
}

ssize_t EventQueue::wait(std::uint32_t* type, void* buffer, std::size_t size_bytes, int timeout_ms,
                         std::uint64_t flags) {
  if (type == nullptr || buffer == nullptr) return -FI_EINVAL;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(timeout_ms);
  std::unique_lock lock(mutex_);
  const auto has_event = [this] { return !events_.empty(); };
  for (int left_ms = timeout_ms; !has_event();) {
    if (left_ms == 0 || wait_object_.event_fd() == nullptr) return -FI_EAGAIN;
    pollfd event_fd{wait_object_.event_fd()->get(), POLLIN, 0};
    lock.unlock();
    if (poll(&event_fd, 1, left_ms) <= 0) return -FI_EAGAIN;  // the timeout, or a signal
    lock.lock();
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (timeout_ms > 0) left_ms = std::max(static_cast<int>(left.count()), 0);
  }
  const Event& event = events_.front();
  if (event.data.size() > size_bytes) return -FI_ETOOSMALL;
  *type = event.type;
  std::ranges::copy(event.data, static_cast<char*>(buffer));
  const ssize_t read_bytes = std::ssize(event.data);
  if ((flags & FI_PEEK) == 0) events_.pop_front();
  if (!has_event() && wait_object_.event_fd() != nullptr) wait_object_.event_fd()->drain();
  return read_bytes;
}

ssize_t EventQueue::write(std::uint32_t type, const void* data, std::size_t size_bytes,
                          std::uint64_t /*flags*/) {
  if (data == nullptr) return -FI_EINVAL;
  const auto* first = static_cast<const char*>(data);
  const std::lock_guard lock(mutex_);
  events_.push_back({type, {first, first + size_bytes}});
  if (wait_object_.event_fd() != nullptr) wait_object_.event_fd()->signal();
  return static_cast<ssize_t>(size_bytes);
}

int EventQueue::try_wait() {
  const std::lock_guard lock(mutex_);
  return events_.empty() ? 0 : -FI_EAGAIN;
}

}  // namespace keel::ofi
