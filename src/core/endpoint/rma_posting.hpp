// Posts puts, gets and atomics: checks them, and takes the shortest way that keeps their order.
#pragma once

#include "core/api/worker_impl.hpp"
#include "keel/memory.hpp"

namespace keel::detail {

/// The short way, for a put with no signal into memory that has just been accessed through its
/// mapping. If false, nothing has happened. It sets `failure` only if the put has failed.
[[nodiscard]] bool try_put_short(EndpointImpl* endpoint, const KeyFields& key, std::uint64_t offset,
                                 const ConstBuffers& data, Request& failure);
Request post_put(EndpointImpl& endpoint, const KeyFields& key, std::uint64_t offset,
                 const ConstBuffers& data, const PutOptions& options);
Request post_get(EndpointImpl& endpoint, const KeyFields& key, std::uint64_t offset,
                 const MutableBuffers& buffer, const Deadline& deadline);
Request post_atomic(EndpointImpl& endpoint, const KeyFields& key, std::uint64_t offset,
                    const Atomic& atomic, void* fetched, const Deadline& deadline);

}  // namespace keel::detail
