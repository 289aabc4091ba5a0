// The library gets this from the utilities that it shares with the thin layers.
#pragma once

#include "util/non_movable.hpp"

namespace keel::detail {
using util::NonMovable;
}  // namespace keel::detail
