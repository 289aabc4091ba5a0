// Access to a peer on the same host that needs nothing of that peer: loads and guarded stores where
// its region is mapped, and cross-memory reads where it is not.
//
// Nothing writes across processes. Such a write cannot be revoked, so a stopped initiator could
// make it after the target had taken its memory back.
#pragma once

#include <optional>

#include "core/api/worker_impl.hpp"
#include "core/endpoint/rma_link.hpp"

namespace keel::detail {

/// Each function gives the outcome, or nothing if the operation must go by packets. One that throws
/// `std::bad_alloc` has had no effect.
using DirectOutcome = std::optional<Status>;

/// Whether the peer's live table tells about this key, and the peer is there.
[[nodiscard]] bool sees_directly(RmaInitiator& initiator, const KeyFields& key);
/// Whether this thread may store into the peer's mapped memory.
[[nodiscard]] bool can_store_directly(RmaInitiator& initiator);

/// `signal_key` is null if there is no signal.
[[nodiscard]] DirectOutcome put_directly(RmaInitiator& initiator, const KeyFields& key,
                                         std::uint64_t offset, Pieces data,
                                         const KeyFields* signal_key, std::uint64_t signal_offset,
                                         const Atomic& signal);
/// The outcome of a put that its guard has stopped part of the way.
[[nodiscard]] Status end_revoked_put(RmaInitiator& initiator, const KeyFields& key,
                                     const KeyFields& signal_key) noexcept;

[[nodiscard]] DirectOutcome get_directly(RmaInitiator& initiator, const KeyFields& key,
                                         std::uint64_t offset,
                                         std::span<const MutableBytes> buffer);
[[nodiscard]] DirectOutcome atomic_directly(RmaInitiator& initiator, const KeyFields& key,
                                            std::uint64_t offset, const Atomic& atomic,
                                            void* fetched);

}  // namespace keel::detail
