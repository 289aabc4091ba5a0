// Makes a tool notice that its output was lost, so that it does not exit with 0.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <stdexcept>
#include <system_error>

namespace keel::tools {

/// Call this first. If a standard stream is closed, the next file or socket would get its
/// descriptor number, and with it the output. This opens /dev/null there, in a mode that makes any
/// use fail.
inline void reserve_closed_streams() noexcept {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) >= 0) continue;
    (void)open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

/// Throws unless all that was printed to the standard output has been written.
inline void flush_output() {
  constexpr const char* what = "cannot write to the standard output";
  if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), what);
  if (std::ferror(stdout) != 0) throw std::runtime_error(what);
}

}  // namespace keel::tools
