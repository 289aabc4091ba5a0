// The table in which a worker shows the peers on its host which of its regions still exist. Only
// the owner writes it. Each side maps it only as far as the highest region that it has seen.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "keel/buffers.hpp"
#include "mem/key.hpp"

namespace keel::detail {

/// A region's word in the table, and what it holds while the region exists.
struct LiveWord {
  [[nodiscard]] bool is_live() const noexcept {
    // Pairs with the exchange in `Regions::revoke`.
    return std::atomic_ref(*word).load(std::memory_order_acquire) == nonce;
  }

  std::uint64_t* word;
  std::uint64_t nonce;
};

class LiveTable {
 public:
  using Word = std::atomic_ref<std::uint64_t>;

  static constexpr std::size_t region_words = std::size_t{1} << 24;
  static constexpr std::size_t size_bytes = (1 + region_words) * 8;
  static constexpr std::size_t least_mapped_bytes = 4096;

  /// How much of the table must be mapped to cover a region.
  [[nodiscard]] static constexpr std::size_t bytes_for(std::uint64_t region_id) noexcept {
    return std::clamp(std::bit_ceil((index_of(region_id) + 1) * 8), least_mapped_bytes, size_bytes);
  }

  explicit LiveTable(MutableBytes memory) noexcept
      : words_(reinterpret_cast<std::uint64_t*>(memory.data()), memory.size() / 8) {}

  [[nodiscard]] bool covers(std::uint64_t region_id) const noexcept {
    return index_of(region_id) < words_.size();
  }
  /// Counts the times that a part of an arena was released, so that peers know when to unmap.
  [[nodiscard]] Word releases() const noexcept { return Word(words_[0]); }
  /// The table must cover the region.
  [[nodiscard]] LiveWord region(std::uint64_t id, std::uint64_t nonce) const noexcept {
    return {&words_[index_of(id)], nonce};
  }

 private:
  static constexpr std::size_t index_of(std::uint64_t region_id) noexcept {
    return 1 + region_id % region_words;
  }

  std::span<std::uint64_t> words_;
};

}  // namespace keel::detail
