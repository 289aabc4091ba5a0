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

/// An array in such memory, of a type for which zeros are a value.
template <class T>
class Shared {
 public:
  explicit Shared(std::size_t count = 1) : memory_(map_shared(count * sizeof(T))) {}
  T& operator[](std::size_t index) const noexcept { return static_cast<T*>(memory_.get())[index]; }

 private:
  std::shared_ptr<void> memory_;
};

class Crew {
 public:
  explicit Crew(std::size_t size) : size_(size) {}

  /// Runs `member(rank)` in a child for each rank, and waits for them. If one fails, it kills the
  /// rest and throws: so members can wait for each other with no time limit.
  void run(const std::function<void(std::size_t)>& member) const;

  /// Returns once every member has called it as often. Until then it sleeps, or else repeats
  /// `meanwhile`.
  void meet(const std::function<void()>& meanwhile = {});

 private:
  std::size_t size_;
  Shared<std::atomic<std::uint32_t>> arrivals_;
  std::uint32_t meetings_ = 0;
};

}  // namespace keel::perf
