// The calling thread's restartable sequences (rseq), which Keel uses on x86-64.
//
// The kernel accepts one rseq area for each thread. Keel uses glibc's, and registers its own only
// for a thread that has none.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string_view>

namespace keel::detail {

/// The kernel restarts a sequence only at an address that follows these bytes. It is glibc's
/// `RSEQ_SIG`.
inline constexpr std::uint32_t rseq_signature = 0x53053053;

/// Counts the exits of enrolled threads, since a new thread may get an old one's thread pointer.
inline std::atomic<std::uint64_t> enrolled_thread_exits{0};

/// It is valid for one thread, until `enrolled_thread_exits` changes.
struct EnrolledThread {
  std::uint32_t id;
  /// The field of its rseq area that names the running sequence. Null if it has no area that Keel
  /// can use.
  std::uint64_t* rseq_cs;
};

/// Only a thread's first call costs a system call. The result is empty if memory has run out, or if
/// the CPU is not x86-64.
[[nodiscard]] std::optional<EnrolledThread> enrol_thread() noexcept;

/// Why the calling thread cannot store into another process's memory, and what follows from that.
/// Empty if it can.
[[nodiscard]] std::string_view explain_missing_rseq() noexcept;

}  // namespace keel::detail
