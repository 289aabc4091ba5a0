// The process-wide record of Keel's descriptors, which a forked child closes.
#include "base/descriptor.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <new>
#include <vector>

#include "util/allocation.hpp"
#include "util/posix.hpp"

namespace keel::detail {
namespace {

constexpr int standard_streams = 3;

struct Registry {
  std::mutex mutex;
  std::vector<bool> owned;  // by descriptor number
  std::size_t guard_count = 0;
  std::array<bool, standard_streams> has_placeholder{};
};

// Never destroyed, because a worker in a static object may outlast it.
Registry& registry() {
  alignas(Registry) static std::array<std::byte, sizeof(Registry)> storage;
  static Registry& instance = *new (storage.data()) Registry;
  return instance;
}

void add_placeholders() {
  for (int number = 0; number < standard_streams; ++number) {
    if (fcntl(number, F_GETFD) >= 0) continue;
    const int placeholder = open("/", O_PATH | O_CLOEXEC);
    if (placeholder >= standard_streams) {
      close(placeholder);  // another thread has just taken the number
    } else if (placeholder >= 0) {
      registry().has_placeholder[static_cast<std::size_t>(placeholder)] = true;
    }
  }
}

void remove_placeholders() {
  for (int number = 0; number < standard_streams; ++number) {
    if (!std::exchange(registry().has_placeholder[static_cast<std::size_t>(number)], false))
      continue;
    // The program may have put a stream of its own there, with `dup2`.
    const int flags = fcntl(number, F_GETFL);
    if (flags >= 0 && (flags & O_PATH) != 0) close(number);
  }
}

void close_inherited() {
  std::vector<bool>& owned = registry().owned;
  for (std::size_t number = 0; number < owned.size(); ++number) {
    if (owned[number]) close(static_cast<int>(number));
    owned[number] = false;
  }
  registry().guard_count = 0;  // the guards were on other threads
  remove_placeholders();
  fork_count.fetch_add(1, std::memory_order_relaxed);  // the child has one thread
  registry().mutex.unlock();
}

}  // namespace

std::unique_lock<std::mutex> Descriptor::exclude_fork() {
  [[maybe_unused]] static const int installed = pthread_atfork(
      [] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); }, close_inherited);
  return std::unique_lock(registry().mutex);
}

StdioGuard::StdioGuard() noexcept {
  const int saved_errno = errno;
  const std::unique_lock lock = Descriptor::exclude_fork();
  ++registry().guard_count;
  add_placeholders();
  errno = saved_errno;
}

StdioGuard::~StdioGuard() {
  const int saved_errno = errno;
  const std::unique_lock lock = Descriptor::exclude_fork();
  if (--registry().guard_count == 0) remove_placeholders();
  errno = saved_errno;
}

Descriptor::Descriptor(int number) noexcept
    : fork_count_(fork_count.load(std::memory_order_relaxed)) {
  // The program may have closed a standard stream after the `StdioGuard` looked at it.
  number = move_above_stderr(number);
  if (number < 0) return;
  std::vector<bool>& owned = registry().owned;
  const auto index = static_cast<std::size_t>(number);
  if (index >= owned.size() && !try_allocating([&] { owned.resize(2 * index + 1); })) {
    close(number);
    errno = ENOMEM;
    return;
  }
  owned[index] = true;
  number_ = number;
}

void Descriptor::reset() noexcept {
  const int number = std::exchange(number_, -1);
  if (number < 0 || fork_count_ != fork_count.load(std::memory_order_relaxed)) return;
  const int saved_errno = errno;
  const std::unique_lock lock = exclude_fork();
  registry().owned[static_cast<std::size_t>(number)] = false;
  close(number);
  errno = saved_errno;
}

std::string_view read_file(const char* path, std::span<char> buffer) {
  const Descriptor file = Descriptor::open([&] { return open(path, O_RDONLY | O_CLOEXEC); });
  std::size_t size = 0;
  for (ssize_t count = 1; file && count > 0 && size < buffer.size();
       size += std::max<ssize_t>(count, 0)) {
    count =
        retry_interrupted([&] { return read(file.get(), &buffer[size], buffer.size() - size); });
  }
  return {buffer.data(), size};
}

}  // namespace keel::detail
