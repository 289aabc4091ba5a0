// Exchanges in which the client accesses the server's memory. Each checks, once it is over, that
// the memory agrees with what the client was told.
#pragma once

#include "sim/exchange.hpp"

namespace keel::test {

/// Starts a put, followed by a flush of the endpoint.
void start_put(Exchange& exchange, std::size_t size_bytes, bool with_signal);
void start_get(Exchange& exchange, std::size_t size_bytes);
/// Starts a batch with a notification, whose blocks lie in two regions.
void start_batch(Exchange& exchange, bool is_put);
/// An atomic that does not fetch is followed by a flush of the whole worker.
void start_atomic(Exchange& exchange, AtomicOp op, bool fetches);

}  // namespace keel::test
