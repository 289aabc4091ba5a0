// Tells a listener whose accept queue is full from a dead host. Both leave a SYN unanswered.
//
// Each listening socket shares its port with a second one, the *beacon*. The kernel steers a SYN
// there if it announces one unusual segment size, which only a *beacon SYN* does. Its connection
// sends no data, and the beacon queues only those that do, so its queue never fills. The answer
// thus proves that this very port is open and reachable, and needs nothing from the listener's
// process.
#pragma once

#include "base/descriptor.hpp"
#include "transports/tcp/address.hpp"

namespace keel::detail::tcp {

/// Above the 536 below which firewalls drop a SYN, and below what any of them clamps it to.
inline constexpr int beacon_segment_bytes = 541;

/// Empty if the system does not allow it, with the reason in `errno`. A client that happens to
/// announce the same size, or comes just as it is opened, is queued there, so accept from it too.
[[nodiscard]] Descriptor open_beacon(const Descriptor& listener);

}  // namespace keel::detail::tcp
