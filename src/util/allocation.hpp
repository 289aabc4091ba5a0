// Turns `std::bad_alloc` into a result.
#pragma once

#include <new>

namespace keel::inline util {

/// Runs `call`, and returns false if it has run out of memory.
template <class Call>
[[nodiscard]] bool try_allocating(Call&& call) {
  try {
    call();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace keel::inline util
