// An initiator's view into a peer on the same host: that peer's live table, and the parts of its
// arenas that have been accessed. No more is mapped, since `mlockall` would fill all of it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <tuple>

#include "base/mapping.hpp"
#include "mem/key.hpp"
#include "mem/live_table.hpp"

namespace keel::detail {

class Window {
 public:
  /// Whether the calls below may be used with this key, which is one of `process`'s. It may
  /// invalidate all that they have returned.
  [[nodiscard]] bool open(int process, const KeyFields& key) {
    if (!is_open(key) && !map_table(process, key)) [[unlikely]]
      return false;
    unmap_released();
    return true;
  }

  [[nodiscard]] LiveWord live_word(const KeyFields& key) const noexcept {
    return table().region(key.region_id, key.nonce);
  }
  /// Call it before an access, and again after an access that reads.
  [[nodiscard]] bool is_live(const KeyFields& key) const noexcept {
    return live_word(key).is_live();
  }

  /// Where a live region lies in this process; null if it cannot be mapped. The first call for a
  /// region may move the others.
  [[nodiscard]] std::byte* locate(const KeyFields& key) {
    if (key.arena.inode == 0) return nullptr;
    std::byte* start = find_cached(key);
    return start != nullptr ? start : map_region(key);
  }
  /// For the fast path, with no `open`: null unless the region has been located recently.
  [[nodiscard]] std::byte* locate_recent(const KeyFields& key) const noexcept {
    std::byte* start = find_cached(key);
    return start != nullptr && !has_new_releases() ? start : nullptr;
  }

  /// Call it after an access to a located region has failed. If the region has gone, the access may
  /// have faulted in pages that the owner had freed, and this frees them again.
  void clean_up_after(const KeyFields& key) noexcept;

  /// Unmaps what the owner has released since the last call.
  void unmap_released() noexcept {
    if (has_new_releases()) [[unlikely]]
      unmap_dead_views();
  }
  /// Reserved huge pages are freed only when they are unmapped.
  [[nodiscard]] bool holds_huge_pages() const noexcept { return huge_views_ > 0; }

 private:
  /// A mapped range of an arena. None lies wholly within another.
  struct View {
    Mapping mapping;
    std::size_t file_bytes;
    Pages pages;
    std::uint64_t releases;  // the owner's count of releases when the view was mapped
    // The region that was located in it last. The view is kept while that is live.
    std::uint64_t region_id = 0;
    std::uint64_t nonce = 0;
  };
  using Views = std::map<std::pair<FileName, std::size_t>, View>;  // by arena and offset

  struct CachedRegion {
    std::uint64_t id = 0;
    std::uint64_t nonce = 0;
    std::uint64_t size_bytes = 0;
    std::byte* start = nullptr;
  };

  [[nodiscard]] LiveTable table() const noexcept { return LiveTable(table_.bytes()); }
  [[nodiscard]] bool is_open(const KeyFields& key) const noexcept {
    return key.live_table == table_name_ && table().covers(key.region_id);
  }
  [[nodiscard]] bool has_new_releases() const noexcept {
    return table().releases().load(std::memory_order_relaxed) != releases_;
  }
  [[nodiscard]] std::byte* find_cached(const KeyFields& key) const noexcept {
    const CachedRegion& cached = cache_[key.region_id % cache_.size()];
    const bool is_it = cached.nonce == key.nonce && cached.id == key.region_id &&
                       cached.size_bytes == key.size_bytes;
    return is_it ? cached.start : nullptr;
  }

  bool map_table(int process, const KeyFields& key);
  std::byte* map_region(const KeyFields& key);
  Views::iterator view_before(const KeyFields& key) noexcept;
  Views::iterator cover(const KeyFields& key, Views::iterator before);
  Views::iterator unmap(Views::iterator view) noexcept;
  void unmap_dead_views() noexcept;

  FileName table_name_;
  Mapping table_;  // empty if it could not be mapped
  std::uint64_t releases_ = 0;
  std::array<CachedRegion, 32> cache_{};
  int process_ = 0;
  Views views_;
  std::size_t huge_views_ = 0;
  std::set<FileName> refused_arenas_;  // so that they are not tried for each access
};

}  // namespace keel::detail
