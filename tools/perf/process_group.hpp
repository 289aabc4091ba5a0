// A group of processes that run one test together, and the memory that they share.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

namespace keel::perf {

/// Zeroed memory that later children of this process share with it.
[[nodiscard]] std::shared_ptr<void> map_shared(std::size_t size_bytes);

/// An array in shared memory. All-zero bytes must be a valid `T`.
template <class T>
class Shared {
 public:
  explicit Shared(std::size_t count = 1) : memory_(map_shared(count * sizeof(T))) {}
  T& operator[](std::size_t index) const noexcept { return static_cast<T*>(memory_.get())[index]; }

 private:
  std::shared_ptr<void> memory_;
};

class ProcessGroup {
 public:
  explicit ProcessGroup(std::size_t size) : size_(size) {}

  /// Forks a child for each rank to run `member(rank)`, and waits for them. If one fails, this
  /// kills the rest and throws, so members can wait for each other without a timeout.
  void run(const std::function<void(std::size_t)>& member) const;

  /// Waits for all members. It calls `progress` in a loop meanwhile, or sleeps if that is empty.
  void barrier(const std::function<void()>& progress = {});

 private:
  std::size_t size_;
  Shared<std::atomic<std::uint32_t>> arrivals_;
  std::uint32_t barriers_ = 0;
};

}  // namespace keel::perf
