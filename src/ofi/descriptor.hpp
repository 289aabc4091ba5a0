// Owned file descriptors.
#pragma once

#include <sys/eventfd.h>

#include <system_error>

#include "util/non_movable.hpp"
#include "util/posix.hpp"

namespace keel::ofi {

class Descriptor : NonMovable {
 public:
  /// Takes what a system call has just returned, and throws if that call has failed.
  explicit Descriptor(int number) : number_(move_above_stderr(number)) {
    if (number_ < 0) throw std::system_error(errno, std::generic_category());
  }
  ~Descriptor() { close(number_); }

  [[nodiscard]] int get() const noexcept { return number_; }

 private:
  int number_;
};

/// It is readable from `signal` until `drain`.
class EventFd : public Descriptor {
 public:
  EventFd() : Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}
  void signal() const noexcept { eventfd_write(get(), 1); }
  void drain() const noexcept {
    eventfd_t count = 0;
    eventfd_read(get(), &count);
  }
};

}  // namespace keel::ofi
