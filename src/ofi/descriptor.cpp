// The system calls behind descriptors and bells.
#include "ofi/descriptor.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace keel::ofi {

Descriptor::Descriptor(int number) : number_(number) {
  if (number >= 0 && number <= STDERR_FILENO) {
    number_ = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(number);
  }
  if (number_ < 0) throw std::system_error(errno, std::generic_category());
}

Descriptor::~Descriptor() { close(number_); }

Bell::Bell() : Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

void Bell::ring() const noexcept { eventfd_write(get(), 1); }

void Bell::silence() const noexcept {
  eventfd_t rings = 0;
  eventfd_read(get(), &rings);
}

}  // namespace keel::ofi
