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

/// These two set the affinity of the calling thread.
void confine_to_cpus(std::span<const unsigned> cpus);
void pin_to_cpu(unsigned cpu);
/// The first two CPUs that this process may use, or its only CPU twice.
[[nodiscard]] CpuPair first_cpus();

/// Spins, and yields only after far longer than a peer on its own CPU takes to reply.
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
/// Page-aligned memory in which every page has been written.
[[nodiscard]] Pages allocate_pages(std::size_t size_bytes);
[[nodiscard]] std::size_t resident_bytes();
[[nodiscard]] std::size_t peak_resident_bytes();

/// Like `fork`, but the child is killed when this process ends, and an error is thrown.
[[nodiscard]] pid_t fork_child();
/// Describes a failure in a status from `waitpid`. Returns an empty string for success.
[[nodiscard]] std::string describe_failure(int status);

using AnnouncePort = std::function<void(std::uint16_t)>;

class Child {
 public:
  /// Forks, and exits with what `body` returns, which must not throw.
  explicit Child(const std::function<int(const AnnouncePort&)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Waits until the child has announced its port.
  [[nodiscard]] std::uint16_t port() const;

  /// Waits for the child to exit, and kills it after `timeout`. Describes its failure, if any.
  std::string finish(std::chrono::milliseconds timeout);

 private:
  pid_t pid_ = 0;
  // The pipe carries the port, and reports a hang-up when the child ends.
  int pipe_ = -1;
};

}  // namespace keel::perf
