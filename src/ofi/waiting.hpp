// The descriptor on which a client's event loop sleeps.
#pragma once

#include <rdma/fi_eq.h>

#include <cstdint>
#include <functional>
#include <optional>

#include "ofi/descriptor.hpp"

namespace keel::ofi {

class Domain;

/// What a completion queue or a counter needs for its `wait_obj`.
class WaitObject {
 public:
  [[nodiscard]] static bool is_supported(fi_wait_obj kind) noexcept;

  /// `is_ready` tells whether the CQ or counter has changed since `arm`.
  explicit WaitObject(fi_wait_obj kind, std::function<bool()> is_ready = {});

  /// Null for `FI_WAIT_NONE`.
  [[nodiscard]] const EventFd* event_fd() const noexcept {
    return event_fd_ ? &*event_fd_ : nullptr;
  }
  int control(int command, void* argument) const;
  /// For `fi_trywait`: after this, any event in `domain` makes the client's descriptor readable.
  int arm(Domain& domain);

 private:
  fi_wait_obj kind_;
  std::function<bool()> is_ready_;
  std::optional<EventFd> event_fd_;
  std::optional<Descriptor> epoll_;  // of the eventfd and the domain's workers
  std::uint64_t endpoints_seen_ = 0;
};

}  // namespace keel::ofi
