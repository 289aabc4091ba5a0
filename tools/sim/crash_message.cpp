// Writes a prepared message from a signal handler, and then raises the signal again.
#include "sim/crash_message.hpp"

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstddef>

// Null unless a sanitizer's runtime is linked.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak]] void __sanitizer_set_death_callback(void (*callback)());

namespace keel::tools {
namespace {

constexpr unsigned hang_timeout_seconds = 120;

std::array<char, 512> text;
std::size_t text_bytes = 0;

void print_message() {
  if (write(STDERR_FILENO, text.data(), text_bytes) >= 0) text_bytes = 0;
}

void on_fatal_signal(int number) {
  print_message();
  (void)std::raise(number);
}

void catch_signal(int number) {
  struct sigaction action {};
  action.sa_handler = on_fatal_signal;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_ONSTACK);
  sigaction(number, &action, nullptr);
}

}  // namespace

void install_crash_handlers() {
  for (const int number : {SIGABRT, SIGALRM, SIGILL, SIGTRAP}) catch_signal(number);
  // A sanitizer reports the remaining signals in more detail, so they are left to it.
  if (__sanitizer_set_death_callback != nullptr)
    return __sanitizer_set_death_callback(print_message);

  static std::array<std::byte, std::size_t{64} * 1024> spare_stack;  // for a stack overflow
  const stack_t stack{.ss_sp = spare_stack.data(), .ss_flags = 0, .ss_size = spare_stack.size()};
  sigaltstack(&stack, nullptr);
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE}) catch_signal(number);
}

void set_crash_message(std::string_view message) {
  text_bytes = message.copy(text.data(), text.size());
  alarm(message.empty() ? 0 : hang_timeout_seconds);
}

}  // namespace keel::tools
