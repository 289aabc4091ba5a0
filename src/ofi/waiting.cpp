// Bells are eventfds, and a client's descriptor is an epoll set.
#include "ofi/waiting.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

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

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0) throw std::system_error(errno, std::generic_category());
}

Descriptor::~Descriptor() { close(number_); }

Bell::Bell() : Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

void Bell::ring() const noexcept { eventfd_write(get(), 1); }

void Bell::silence() const noexcept {
  eventfd_t rings = 0;
  eventfd_read(get(), &rings);
}

bool WaitObject::is_supported(fi_wait_obj kind) noexcept {
  return kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD ||
         kind == FI_WAIT_YIELD;
}

WaitObject::WaitObject(fi_wait_obj kind) : kind_(kind) {
  if (kind != FI_WAIT_NONE) bell_.emplace();
  if (kind == FI_WAIT_FD) watch(epoll_.emplace(epoll_create1(EPOLL_CLOEXEC)), bell_->get());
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
  bell_->silence();
  return domain.arm(*bell_) ? 0 : -FI_EAGAIN;
}

}  // namespace keel::ofi
