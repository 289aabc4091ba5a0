// An initiator's view into a peer on the same host: that peer's live table and arenas, mapped.
#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

#include "base/mapping.hpp"
#include "rma/key.hpp"
#include "rma/live_table.hpp"

namespace keel::detail {

class Window {
 public:
  /// Whether `is_live` and `locate` may be used with this key, which is one of `process`'s.
  [[nodiscard]] bool open(int process, const KeyFields& key) {
    if (key.live_table.inode != table_inode_) [[unlikely]]
      map_table(process, key);
    return is_open(key);
  }
  [[nodiscard]] bool is_open(const KeyFields& key) const noexcept {
    return key.live_table.inode == table_inode_ && !table_.bytes().empty();
  }

  /// Ask before an access, and again after one that reads.
  [[nodiscard]] bool is_live(const KeyFields& key) const noexcept {
    // Pairs with the exchange in `Regions::remove`.
    return LiveTable(table_.bytes()).region(key.region_id).load(std::memory_order_acquire) ==
           key.nonce;
  }

  /// Where the region lies in this process; null if it cannot be mapped.
  [[nodiscard]] std::byte* locate(const KeyFields& key) {
    if (key.arena.inode == 0) return nullptr;
    if (!is_recent(key)) [[unlikely]]
      choose_arena(key.arena);
    return place_of(key);
  }
  /// The same, but also null unless it lies in the arena that was located last.
  [[nodiscard]] std::byte* locate_recent(const KeyFields& key) const noexcept {
    return key.arena.inode != 0 && is_recent(key) ? place_of(key) : nullptr;
  }

  /// Changes whenever what `locate` has returned may have become invalid.
  [[nodiscard]] std::uint64_t unmappings() const noexcept { return dropped_; }

 private:
  struct MappedArena {
    FileName name;
    Mapping mapping;  // empty if that has failed, so that it is not tried for each access
  };

  [[nodiscard]] bool is_recent(const KeyFields& key) const noexcept {
    return key.arena.inode == recent_inode_ &&
           LiveTable(table_.bytes()).dropped_arenas().load(std::memory_order_relaxed) == dropped_;
  }
  [[nodiscard]] std::byte* place_of(const KeyFields& key) const noexcept {
    const bool fits =
        key.arena_offset < recent_.size() && key.size_bytes <= recent_.size() - key.arena_offset;
    return fits ? recent_.data() + key.arena_offset : nullptr;
  }
  void map_table(int process, const KeyFields& key);
  void choose_arena(const FileName& name);

  std::uint64_t table_inode_ = 0;
  Mapping table_;
  std::uint64_t recent_inode_ = 0;
  MutableBytes recent_;
  std::uint64_t dropped_ = 0;
  int process_ = 0;
  std::unordered_map<std::uint64_t, MappedArena> arenas_;  // by inode
};

}  // namespace keel::detail
