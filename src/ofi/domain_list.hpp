// Lets a client that spins on one domain also drive the process's others.
#pragma once

#include <cstdint>

#include "util/non_movable.hpp"

namespace keel::ofi {

class Domain;

/// Keeps a domain in the process's list for as long as it lives.
///
/// A completed send that a reset has lost is replayed only when its domain is driven. Open MPI has
/// one domain for messages and one for RMA, and may spin on either while its peer needs the other.
class ListedDomain : NonMovable {
 public:
  explicit ListedDomain(Domain& domain);
  ~ListedDomain();

  /// At most every 100 ms, this visits each domain that nobody has polled since the time before.
  /// The caller must have released its own domain's lock.
  static void progress_neglected() noexcept;

 private:
  Domain& domain_;
  std::uint64_t seen_polls_ = 0;  // under the list's mutex
};

}  // namespace keel::ofi
