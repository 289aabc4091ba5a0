// Tells keel-run that Keel is in use, so that it can warn of a command that never used it.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>

/// Defined by the library that keel-run preloads, and null in any other process.
extern "C" [[gnu::weak, gnu::visibility("default")]] void keel_run_note_use() noexcept;

namespace keel::inline util {

/// Names the mark file, which keel-run reads when its command has ended.
inline constexpr const char* run_mark_variable = "KEELRUN_MARK";

/// What a process says of itself, with one byte in the mark file.
enum class RunMark : char { used_keel = 'u', launcher = 'l', rank = 'r' };

/// Returns false if this user has no mark file here, as on another node than keel-run's.
inline bool append_run_mark(RunMark mark) noexcept {
  const char* path = secure_getenv(run_mark_variable);
  if (path == nullptr) return false;
  const int earlier_error = errno;
  const int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
  struct stat status {};
  const bool is_written = file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
                          status.st_uid == geteuid() && write(file, &mark, 1) == 1;
  if (file >= 0) close(file);
  errno = earlier_error;
  return is_written;
}

/// Call this on creating a worker. Only a library's first call does anything.
inline void note_use() noexcept {
  static std::atomic_flag is_noted;
  if (is_noted.test_and_set()) return;
  append_run_mark(RunMark::used_keel);
  if (keel_run_note_use != nullptr) keel_run_note_use();
}

}  // namespace keel::inline util
