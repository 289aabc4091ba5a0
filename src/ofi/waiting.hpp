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

  /// `has_news` tells whether its owner has changed since `arm`.
  explicit WaitObject(fi_wait_obj kind, std::function<bool()> has_news = {});

  /// Null for `FI_WAIT_NONE`.
  [[nodiscard]] const EventFd* bell() const noexcept { return bell_ ? &*bell_ : nullptr; }
  int control(int command, void* argument) const;
  /// For `fi_trywait`: after this, any news in `domain` makes the client's descriptor readable.
  int arm(Domain& domain);

 private:
  fi_wait_obj kind_;
  std::function<bool()> has_news_;
  std::optional<EventFd> bell_;
  std::optional<Descriptor> epoll_;  // of the bell and the domain's workers
  std::uint64_t endpoints_seen_ = 0;
};

}  // namespace keel::ofi
