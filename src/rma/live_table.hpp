// The table in which a worker shows the peers on its host which of its regions and arenas still
// exist. Only the owner writes it. It is sparse: pages that are never used cost nothing.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "keel/buffers.hpp"
#include "rma/key.hpp"

namespace keel::detail {

class LiveTable {
 public:
  using Word = std::atomic_ref<std::uint64_t>;

  static constexpr std::size_t arena_words = std::size_t{1} << 20;
  static constexpr std::size_t region_words = std::size_t{1} << 24;
  static constexpr std::size_t size_bytes = (1 + arena_words + region_words) * 8;

  /// `memory` has `size_bytes`.
  explicit LiveTable(MutableBytes memory) noexcept
      : words_(reinterpret_cast<std::uint64_t*>(memory.data())) {}

  /// Counts the arenas that have been given up, so that peers know when to look for them.
  [[nodiscard]] Word dropped_arenas() const noexcept { return Word(words_[0]); }
  /// The arena's inode while it exists.
  [[nodiscard]] Word arena(const FileName& name) const noexcept {
    return Word(words_[1 + name.descriptor % arena_words]);
  }
  /// The region's nonce while it exists.
  [[nodiscard]] Word region(std::uint64_t id) const noexcept {
    return Word(words_[1 + arena_words + id % region_words]);
  }

 private:
  std::uint64_t* words_;
};

}  // namespace keel::detail
