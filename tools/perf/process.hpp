// Pins this process, and runs the other side in a child that cannot outlive it.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

namespace keel::perf {

void pin_to_cpu(unsigned cpu);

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
