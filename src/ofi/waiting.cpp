// A client's descriptor is an epoll set.
#include "ofi/waiting.hpp"

#include <sys/epoll.h>

#include <cerrno>
#include <system_error>

#include "ofi/domain.hpp"

namespace keel::ofi {
namespace {

void watch(const Descriptor& epoll, int descriptor) {
  epoll_event event{.events = EPOLLIN};
  if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, descriptor, &event) != 0 && errno != EEXIST) {
    throw std::system_error(errno, std::generic_category());
  }
}

}  // namespace

bool WaitObject::is_supported(fi_wait_obj kind) noexcept {
  return kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD ||
         kind == FI_WAIT_YIELD;
}

WaitObject::WaitObject(fi_wait_obj kind, std::function<bool()> is_ready)
    : kind_(kind), is_ready_(std::move(is_ready)) {
  if (kind != FI_WAIT_NONE) event_fd_.emplace();
  if (kind == FI_WAIT_FD) watch(epoll_.emplace(epoll_create1(EPOLL_CLOEXEC)), event_fd_->get());
}

int WaitObject::control(int command, void* argument) const {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = kind_;
  } else {
    if (!epoll_) return -FI_ENODATA;
    *static_cast<int*>(argument) = epoll_->get();
  }
  return 0;
}

int WaitObject::arm(Domain& domain) {
  if (!epoll_) return -FI_EINVAL;
  if (endpoints_seen_ != domain.endpoints_ever()) {
    for (const int descriptor : domain.descriptors()) watch(*epoll_, descriptor);
    endpoints_seen_ = domain.endpoints_ever();
  }
  event_fd_->drain();
  return domain.arm({&*event_fd_, &is_ready_}) ? 0 : -FI_EAGAIN;
}

}  // namespace keel::ofi
