// This process: its CPUs, its limits, its memory, and children that cannot outlive it.
#pragma once

#include <sched.h>
#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace keel::perf {

[[noreturn]] void throw_errno(const std::string& what);

/// Prints what `action` throws. Returns the exit status.
int report_errors(std::string_view who, const std::function<void()>& action);

using CpuPair = std::array<unsigned, 2>;

/// These bind the calling thread.
void confine_to_cpus(std::span<const unsigned> cpus);
void pin_to_cpu(unsigned cpu);
/// The first two that this process may use, or the only one twice.
[[nodiscard]] CpuPair first_cpus();

/// It gives way only after far longer than a peer with a CPU of its own takes to answer.
template <class Condition>
void spin_until(Condition done) {
  constexpr unsigned polls_per_yield = 1 << 14;
  for (unsigned polls = 1; !done(); ++polls) {
    if (polls % polls_per_yield == 0) sched_yield();
  }
}

/// Raises the soft limit to the hard one, and returns that.
std::size_t raise_descriptor_limit();

using Pages = std::unique_ptr<std::byte, decltype(&std::free)>;
/// Page-aligned memory, all of it written once.
[[nodiscard]] Pages allocate_pages(std::size_t size_bytes);
[[nodiscard]] std::size_t resident_bytes();
[[nodiscard]] std::size_t peak_resident_bytes();

/// Like `fork`, but the child dies with this process, and failure is thrown.
[[nodiscard]] pid_t fork_tied();
/// What went wrong with a child that `waitpid` gave this status for, if anything.
[[nodiscard]] std::string fate_of(int status);

using AnnouncePort = std::function<void(std::uint16_t)>;

class Child {
 public:
  /// Forks, and exits with what `body` returns, which must not throw.
  explicit Child(const std::function<int(const AnnouncePort&)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Waits for the child to announce it.
  [[nodiscard]] std::uint16_t port() const;

  /// Waits for the child's end, and kills it after `patience`. Returns what went wrong, if
  /// anything.
  std::string finish(std::chrono::milliseconds patience);

 private:
  pid_t pid_ = 0;
  // Carries the port, and hangs up when the child ends.
  int pipe_ = -1;
};

}  // namespace keel::perf
