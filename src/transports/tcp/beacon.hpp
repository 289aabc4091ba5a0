// Tells a listener whose accept queue is full from a dead host. Both leave a SYN unanswered.
//
// Each listening socket shares its port with a second one, the *beacon*. The kernel steers a SYN
// there if it announces one unusual MSS, which only a *beacon SYN* does. Such a connection sends no
// data, so TCP_DEFER_ACCEPT keeps it out of the beacon's accept queue, which never fills. A SYN-ACK
// from the beacon thus proves that the port is open and reachable, with no help from the listener's
// process.
#pragma once

#include "base/descriptor.hpp"
#include "transports/tcp/address.hpp"

namespace keel::detail::tcp {

/// The MSS of a beacon SYN. Firewalls drop a SYN with less than 536, and none clamps it this low.
inline constexpr int beacon_segment_bytes = 541;

/// Empty if the system does not allow it, with the reason in `errno`. A client that happens to
/// announce the same size, or comes just as it is opened, is queued there, so accept from it too.
[[nodiscard]] Descriptor open_beacon(const Descriptor& listener);

}  // namespace keel::detail::tcp
