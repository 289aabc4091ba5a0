// Owns a file descriptor, and keeps it from forked children and from the standard streams.
#pragma once

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>

#include "util/non_movable.hpp"

namespace keel::detail {

/// The number of forks between this process and its first ancestor that used Keel. An object that
/// recorded another count was inherited, and must not touch its parent's connections.
inline std::atomic<std::uint32_t> fork_count{0};

/// While a guard exists, no new descriptor gets the number 0, 1 or 2, where the prints of a program
/// that has closed its standard streams would land. Put one around each call into a library that
/// opens descriptors. The guard fills the free numbers with placeholders, on which reads and writes
/// still fail, and the last guard to end closes them. It preserves `errno`.
class StdioGuard : NonMovable {
 public:
  StdioGuard() noexcept;
  ~StdioGuard();
};

/// An owned descriptor, whose number is never below 3.
///
/// A child of `fork` closes these as it starts, so that it cannot hold a dead parent's connections
/// open. Make each with a close-on-exec flag too, for `system` and `posix_spawn`.
class Descriptor {
 public:
  Descriptor() noexcept = default;
  Descriptor(Descriptor&& other) noexcept
      : number_(std::exchange(other.number_, -1)), fork_count_(other.fork_count_) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    Descriptor taken(std::move(other));
    std::swap(number_, taken.number_);
    std::swap(fork_count_, taken.fork_count_);
    return *this;
  }
  ~Descriptor() { reset(); }

  /// Owns what `make` returns, with no fork in between. If that is negative the result is empty,
  /// and `errno` is as `make` left it. `make` must not block, nor use another `Descriptor`'s
  /// `open` or `reset`, or a `StdioGuard`.
  template <class Make>
  [[nodiscard]] static Descriptor open(Make make) {
    const StdioGuard guard;
    const std::unique_lock lock = exclude_fork();
    return Descriptor(make());
  }

  [[nodiscard]] int get() const noexcept { return number_; }
  explicit operator bool() const noexcept { return number_ >= 0; }
  void reset() noexcept;

 private:
  friend class StdioGuard;

  explicit Descriptor(int number) noexcept;
  static std::unique_lock<std::mutex> exclude_fork();

  int number_ = -1;
  std::uint32_t fork_count_ = 0;
};

/// As much of a file as fits into `buffer`. Empty if it cannot be read.
[[nodiscard]] std::string_view read_file(const char* path, std::span<char> buffer);

/// Repeats a system call that a signal interrupted.
template <class Call>
auto retry_interrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace keel::detail
