// The library gets this from the utilities that it shares with the thin layers.
#pragma once

#include "util/scope.hpp"

namespace keel::detail {
using util::ScopeExit;
}  // namespace keel::detail
