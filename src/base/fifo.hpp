// A first-in, first-out queue that allocates on first use and then reuses its memory. It frees that
// memory when it becomes empty after a large burst.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace keel::detail {

template <class T, class Allocator = std::allocator<T>>
class Fifo {
 public:
  Fifo() = default;
  explicit Fifo(const Allocator& allocator) noexcept : items_(allocator) {}

  [[nodiscard]] bool empty() const noexcept { return items_.empty(); }
  [[nodiscard]] std::size_t size() const noexcept { return items_.size() - taken_; }
  [[nodiscard]] T& front() noexcept { return items_[taken_]; }
  [[nodiscard]] T& back() noexcept { return items_.back(); }
  [[nodiscard]] std::span<T> items() noexcept { return std::span(items_).subspan(taken_); }

  void push(const T& item) { items_.push_back(item); }
  void push(T&& item) { items_.push_back(std::move(item)); }
  void pop() noexcept {
    if (2 * ++taken_ < items_.size()) return;
    items_.erase(items_.begin(), items_.begin() + static_cast<std::ptrdiff_t>(taken_));
    taken_ = 0;
    if (empty() && items_.capacity() * sizeof(T) > most_kept_bytes) free();
  }
  /// Gives the memory of an empty queue back.
  void free() noexcept { std::vector<T, Allocator>(items_.get_allocator()).swap(items_); }

 private:
  static constexpr std::size_t most_kept_bytes = std::size_t{256} << 10;

  std::vector<T, Allocator> items_;
  std::size_t taken_ = 0;
};

}  // namespace keel::detail
