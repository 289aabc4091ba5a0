// What a worker waits for, on demand and when a request has been pending for too long.
#pragma once

#include "core/engine.hpp"

namespace keel::detail {

/// Does nothing unless the setting `hang_report` is on.
void start_hang_report(Engine& engine);

}  // namespace keel::detail
