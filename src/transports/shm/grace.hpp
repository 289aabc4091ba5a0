// Keeps a worker off its mailboxes for a moment after it has written to one. A look between the
// peer's reading a line and its writing the answer would take the line away again.
#pragma once

#include <cstdint>

namespace keel::detail::shm {

class Grace {
 public:
#if defined(__x86_64__)
  void start() noexcept { until_ticks_ = __builtin_ia32_rdtsc() + ticks_to_answer; }
  void wait() noexcept {
    if (until_ticks_ == 0) return;
    // It also ends if the counter is behind, as that of another processor may be.
    while (until_ticks_ - __builtin_ia32_rdtsc() <= ticks_to_answer) {
    }
    __builtin_ia32_lfence();  // or the look might be made on speculation
    until_ticks_ = 0;
  }

 private:
  static constexpr std::uint64_t ticks_to_answer = 170;  // some 65 ns

  std::uint64_t until_ticks_ = 0;
#else
  void start() noexcept {}
  void wait() noexcept {}
#endif
};

}  // namespace keel::detail::shm
