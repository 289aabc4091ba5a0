// The tables of an endpoint's data transfers.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <cstdint>

namespace keel::ofi {

extern fi_ops_msg message_calls;
extern fi_ops_tagged tagged_calls;
extern fi_ops_rma rma_calls;
extern fi_ops_atomic atomic_calls;

/// What no transfer here can honour. Other flags that mean nothing to a call are ignored.
inline constexpr std::uint64_t impossible_options = FI_TRIGGER | FI_MULTICAST | FI_COMMIT_COMPLETE;

}  // namespace keel::ofi
