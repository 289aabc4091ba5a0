// The process-wide record of Keel's descriptors, which a forked child closes.
#include "base/descriptor.hpp"

#include <pthread.h>
#include <unistd.h>

#include <vector>

namespace keel::detail {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<bool> owned;  // by descriptor number
};

// Never destroyed, because a worker in a static object may outlast it.
Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

void close_inherited() {
  std::vector<bool>& owned = registry().owned;
  for (std::size_t number = 0; number < owned.size(); ++number) {
    if (owned[number]) close(static_cast<int>(number));
    owned[number] = false;
  }
  fork_count.fetch_add(1, std::memory_order_relaxed);  // the child has one thread
  registry().mutex.unlock();
}

}  // namespace

std::unique_lock<std::mutex> Descriptor::exclude_fork() {
  [[maybe_unused]] static const int installed = pthread_atfork(
      [] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); }, close_inherited);
  return std::unique_lock(registry().mutex);
}

Descriptor::Descriptor(int number)
    : number_(number), fork_count_(fork_count.load(std::memory_order_relaxed)) {
  if (number < 0) return;
  std::vector<bool>& owned = registry().owned;
  const auto index = static_cast<std::size_t>(number);
  if (index >= owned.size()) owned.resize(2 * index + 1);
  owned[index] = true;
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

}  // namespace keel::detail
