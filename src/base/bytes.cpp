// `append` is not inline, because GCC 12 would then report overflows that cannot happen.
#include "base/bytes.hpp"

#include <array>

namespace keel::detail {

void append(Bytes& to, ConstBytes bytes) { to.insert(to.end(), bytes.begin(), bytes.end()); }

ConstBytes zeros() noexcept {
  static std::array<std::byte, std::size_t{1} << 20> never_written;
  return never_written;
}

}  // namespace keel::detail
