// The target's side of remote memory access over packets.
#pragma once

#include "core/engine.hpp"
#include "core/rma_link.hpp"

namespace keel::detail {

/// A put, get, atomic or flush.
void on_command(Connection& connection, Reader reader);

/// Where the next bytes of the streamed put belong; empty if nowhere.
[[nodiscard]] MutableBytes put_landing(Connection& connection);
void on_put_stream(Connection& connection, ConstBytes piece);

/// Sends a bounded number of the answers that wait.
void send_answers(Connection& connection);
/// The lane has taken the last byte of a get.
void on_served(Connection& connection);

/// Returns what `Regions::remove` does.
std::shared_ptr<Arena> deregister(Engine& engine, LocalRegion& region);

}  // namespace keel::detail
