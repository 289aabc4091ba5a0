// Reports a broken invariant.
#include "base/assert.hpp"

#include <cstdio>
#include <cstdlib>

namespace keel::detail {

void invariant_broken(const char* condition, const char* file, int line) noexcept {
  (void)std::fprintf(stderr, "keel: internal error at %s:%d: %s\n", file, line, condition);
  std::abort();
}

}  // namespace keel::detail
