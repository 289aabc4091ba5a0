// Memory for copies of payloads and headers. Small blocks are reused, so that a steady flow of
// small messages allocates nothing.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <new>
#include <utility>

#include "keel/buffers.hpp"
#include "util/non_movable.hpp"

namespace keel::detail {

class BlockPool : NonMovable {
 public:
  BlockPool() = default;
  ~BlockPool() {
    for (Free* block : free_) {
      while (block != nullptr) ::operator delete(std::exchange(block, block->next));
    }
  }

  [[nodiscard]] MutableBytes take(std::size_t size_bytes) {
    const std::size_t size_class = class_of(size_bytes);
    void* memory = nullptr;
    if (size_class < free_.size() && free_[size_class] != nullptr) {
      memory = std::exchange(free_[size_class], free_[size_class]->next);
      cached_bytes_ -= size_class * step_bytes;
    } else {
      memory = ::operator new(size_class* step_bytes);
      freed_bytes_ -= std::min(freed_bytes_, size_class * step_bytes);
    }
    return {static_cast<std::byte*>(memory), size_bytes};
  }

  void give_back(MutableBytes block) noexcept {
    const std::size_t size_class = class_of(block.size());
    if (size_class >= free_.size() || cached_bytes_ >= most_cached_bytes) {
      freed_bytes_ += size_class * step_bytes;
      return ::operator delete(block.data());
    }
    free_[size_class] = new (block.data()) Free{free_[size_class]};
    cached_bytes_ += size_class * step_bytes;
  }

  /// Whether the pool holds much less of the heap than it has since the last `take_freed_bytes`.
  [[nodiscard]] bool has_freed_much() const noexcept { return freed_bytes_ >= much_bytes; }
  /// How much less, which then starts again from zero.
  std::size_t take_freed_bytes() noexcept { return std::exchange(freed_bytes_, 0); }

  static constexpr std::size_t much_bytes = std::size_t{8} << 20;

 private:
  static constexpr std::size_t step_bytes = 32;
  static constexpr std::size_t most_cached_bytes = std::size_t{4} << 20;

  struct Free {
    Free* next;
  };

  static std::size_t class_of(std::size_t size_bytes) noexcept {
    return (size_bytes + step_bytes - 1) / step_bytes;
  }

  std::array<Free*, 1024 / step_bytes + 1> free_{};
  std::size_t cached_bytes_ = 0;
  std::size_t freed_bytes_ = 0;
};

/// Owns one block, or none. The pool must outlive it.
class Block {
 public:
  Block() = default;
  Block(BlockPool& pool, std::size_t size_bytes)
      : pool_(&pool), bytes_(size_bytes > 0 ? pool.take(size_bytes) : MutableBytes()) {}
  Block(Block&& other) noexcept : pool_(other.pool_), bytes_(std::exchange(other.bytes_, {})) {}
  Block& operator=(Block&&) = delete;
  ~Block() {
    if (!bytes_.empty()) pool_->give_back(bytes_);
  }

  [[nodiscard]] MutableBytes bytes() const noexcept { return bytes_; }

 private:
  BlockPool* pool_ = nullptr;
  MutableBytes bytes_;
};

/// Lets a container take its memory from a `BlockPool`.
template <class T>
struct BlockAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming): the standard's name

  explicit BlockAllocator(BlockPool& its_pool) noexcept : pool(&its_pool) {}
  template <class Other>
  explicit BlockAllocator(const BlockAllocator<Other>& other) noexcept : pool(other.pool) {}

  [[nodiscard]] T* allocate(std::size_t count) const {
    return static_cast<T*>(static_cast<void*>(pool->take(count * sizeof(T)).data()));
  }
  void deallocate(T* items, std::size_t count) const noexcept {
    pool->give_back(std::as_writable_bytes(std::span(items, count)));
  }
  bool operator==(const BlockAllocator&) const = default;

  BlockPool* pool;
};

}  // namespace keel::detail
