// The receiver's side of active messages.
#pragma once

#include "core/engine.hpp"

namespace keel::detail {

/// Runs the message's handler. For an eager one `rts` has only the head and the length.
void on_active(Connection& connection, const Rts& rts, ConstBytes header, ConstBytes payload);

Result<Claim> keep(Engine& engine, const ActiveMessage& message);

}  // namespace keel::detail
