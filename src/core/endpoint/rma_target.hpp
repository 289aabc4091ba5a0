// The target's side of remote memory access over packets.
#pragma once

#include "core/api/worker_impl.hpp"
#include "core/endpoint/rma_link.hpp"

namespace keel::detail {

/// A put, get, atomic or flush.
void on_command(EndpointImpl& endpoint, Reader reader);

/// Where the next bytes of the streamed put belong; empty if nowhere.
[[nodiscard]] MutableBytes put_landing(EndpointImpl& endpoint);
void on_put_stream(EndpointImpl& endpoint, ConstBytes piece);

/// Sends a bounded number of the answers that wait.
void send_answers(EndpointImpl& endpoint);
/// The lane has taken the last byte of a get.
void on_served(EndpointImpl& endpoint);

/// Returns what `Regions::remove` does.
std::shared_ptr<Arena> deregister(WorkerImpl& worker, LocalRegion& region);

}  // namespace keel::detail
