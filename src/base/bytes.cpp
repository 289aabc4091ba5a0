// `append` is not inline, because GCC 12 would then report overflows that cannot happen.
#include "base/bytes.hpp"

#include <array>

namespace keel::detail {

void copy_by_lines(std::byte* to, const std::byte* from, std::size_t size_bytes) noexcept {
  constexpr std::size_t line_bytes = 64;
  std::size_t done = 0;
  for (; size_bytes - done >= line_bytes; done += line_bytes) {
    std::memcpy(to + done, from + done, line_bytes);
    asm volatile("" ::: "memory");  // or the compiler makes one `memcpy` of the loop
  }
  std::memcpy(to + done, from + done, size_bytes - done);
}

void append(Bytes& to, ConstBytes bytes) { to.insert(to.end(), bytes.begin(), bytes.end()); }

ConstBytes zeros() noexcept {
  static std::array<std::byte, std::size_t{1} << 20> never_written;
  return never_written;
}

}  // namespace keel::detail
