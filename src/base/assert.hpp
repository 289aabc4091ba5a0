// Checks of Keel's own invariants. Nothing that a peer or a caller supplies may reach one.
#pragma once

namespace keel::detail {

[[noreturn]] void invariant_broken(const char* condition, const char* file, int line) noexcept;

}  // namespace keel::detail

#define KEEL_ASSERT(condition)             \
  (__builtin_expect(!!(condition), 1) != 0 \
       ? void()                            \
       : ::keel::detail::invariant_broken(#condition, __FILE__, __LINE__))
