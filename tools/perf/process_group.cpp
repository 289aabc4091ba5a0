// Forks and reaps the members of a process group, and implements their barrier.
#include "perf/process_group.hpp"

#include <fmt/core.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstdlib>
#include <map>
#include <stdexcept>

#include "perf/process.hpp"

namespace keel::perf {
namespace {

// The children that have yet to end, and their ranks.
class Members {
 public:
  Members() = default;
  Members(const Members&) = delete;
  Members& operator=(const Members&) = delete;
  ~Members() {
    // All are stopped before any is killed. Otherwise each would report the deaths of the others.
    for (const int signal : {SIGSTOP, SIGKILL}) {
      for (const auto& [pid, rank] : ranks_) kill(pid, signal);
    }
    for (const auto& [pid, rank] : ranks_) TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
  }

  void add(pid_t pid, std::size_t rank) { ranks_[pid] = rank; }

  void await_all() {
    while (!ranks_.empty()) {
      int status = 0;
      const auto pid = static_cast<pid_t>(TEMP_FAILURE_RETRY(waitpid(-1, &status, 0)));
      if (pid < 0) throw_errno("cannot wait for the test's processes");
      const auto member = ranks_.extract(pid);
      if (const std::string failure = describe_failure(status); member && !failure.empty()) {
        throw std::runtime_error(
            fmt::format("process {} of the test {}", member.mapped(), failure));
      }
    }
  }

 private:
  std::map<pid_t, std::size_t> ranks_;
};

}  // namespace

std::shared_ptr<void> map_shared(std::size_t size_bytes) {
  void* memory =
      mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw_errno(fmt::format("cannot share {} bytes", size_bytes));
  return {memory, [size_bytes](void* start) { munmap(start, size_bytes); }};
}

void ProcessGroup::run(const std::function<void(std::size_t)>& member) const {
  Members members;
  for (std::size_t rank = 0; rank < size_; ++rank) {
    const pid_t pid = fork_child();
    if (pid == 0) {
      std::exit(report_errors(fmt::format("keel-perf (process {})", rank), [&] { member(rank); }));
    }
    members.add(pid, rank);
  }
  members.await_all();
}

// This uses a futex, because `std::atomic::wait` works only within one process.
void ProcessGroup::barrier(const std::function<void()>& progress) {
  std::atomic<std::uint32_t>& arrivals = arrivals_[0];
  const std::size_t all = ++barriers_ * size_;
  if (++arrivals == all) syscall(SYS_futex, &arrivals, FUTEX_WAKE, INT_MAX);
  for (std::uint32_t seen = arrivals; seen < all; seen = arrivals) {
    if (progress) {
      progress();
    } else {
      syscall(SYS_futex, &arrivals, FUTEX_WAIT, seen, nullptr);
    }
  }
}

}  // namespace keel::perf
