// A duration as system calls take it.
#pragma once

#include <ctime>

#include "keel/operations.hpp"

namespace keel::detail {

[[nodiscard]] inline timespec to_timespec(Duration duration) noexcept {
  constexpr std::chrono::seconds second{1};
  return {duration / second, (duration % second).count()};
}

}  // namespace keel::detail
