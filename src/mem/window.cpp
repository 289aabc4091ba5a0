// Maps a peer's files on first use, and unmaps the parts that the peer has released.
#include "mem/window.hpp"

#include <iterator>

#include "mem/arena.hpp"
#include "mem/shared_file.hpp"

namespace keel::detail {
namespace {

constexpr std::size_t view_unit_bytes = std::size_t{1} << 20;
// A view is extended over a gap of this size, so that neighbours need no mapping each.
constexpr std::size_t widest_gap_bytes = std::size_t{16} << 20;

// The bytes of its arena that a region takes.
std::size_t footprint_bytes(const KeyFields& key) noexcept {
  return whole_units(key.size_bytes, Placement::of(key.size_bytes, {}).unit_bytes);
}

}  // namespace

// A worker or a context has one table for life, so only a key that is wrong can name another.
bool Window::map_table(int process, const KeyFields& key) {
  if (key.live_table.inode == 0) return false;
  const std::size_t size_bytes = LiveTable::bytes_for(key.region_id);
  if (!table_.bytes().empty()) return key.live_table == table_name_ && table_.grow(size_bytes);
  if (key.live_table == table_name_) return false;

  if (const auto file = PeerFile::open(process, key.live_table, Mapping::Access::read_only);
      file && file->size_bytes == LiveTable::size_bytes) {
    auto mapping = Mapping::map(file->descriptor, size_bytes, Mapping::Access::read_only);
    if (mapping) table_ = std::move(mapping).value();
  }
  table_name_ = key.live_table;
  process_ = process;
  return is_open(key);
}

// The last view of the region's arena that starts no later than the region.
Window::Views::iterator Window::view_before(const KeyFields& key) noexcept {
  const auto after = views_.upper_bound({key.arena, key.arena_offset});
  if (after == views_.begin() || std::prev(after)->first.first != key.arena) return views_.end();
  return std::prev(after);
}

std::byte* Window::map_region(const KeyFields& key) {
  if (key.arena_offset > largest_region_bytes || key.size_bytes > largest_region_bytes) {
    return nullptr;
  }
  const auto end_of = [](Views::iterator view) {
    return view->first.second + view->second.mapping.bytes().size();
  };
  auto view = view_before(key);
  if (view == views_.end() || end_of(view) < key.arena_offset + footprint_bytes(key)) {
    view = cover(key, view);
    if (view == views_.end()) return nullptr;
    for (auto next = std::next(view);
         next != views_.end() && next->first.first == key.arena && end_of(next) <= end_of(view);) {
      next = unmap(next);
    }
  }
  view->second.region_id = key.region_id;
  view->second.nonce = key.nonce;
  std::byte* start = view->second.mapping.bytes().data() + (key.arena_offset - view->first.second);
  cache_[key.region_id % cache_.size()] = {key.region_id, key.nonce, key.size_bytes, start};
  return start;
}

// Extends the view before the region, or makes a new one.
Window::Views::iterator Window::cover(const KeyFields& key, Views::iterator before) {
  const std::size_t start = key.arena_offset / view_unit_bytes * view_unit_bytes;
  const std::size_t end = whole_units(key.arena_offset + footprint_bytes(key), view_unit_bytes);
  if (before != views_.end()) {
    View& view = before->second;
    const std::size_t view_start = before->first.second;
    if (end > view.file_bytes) return views_.end();
    // After a release, much of the old view may be dead.
    const bool is_near = view.releases == releases_ &&
                         start <= view_start + view.mapping.bytes().size() + widest_gap_bytes;
    if (is_near || start <= view_start) {
      cache_ = {};
      unlock_pages(view.mapping.bytes());
      return view.mapping.grow(end - view_start) ? before : views_.end();
    }
  }
  if (refused_arenas_.contains(key.arena)) return views_.end();
  if (const auto file = PeerFile::open(process_, key.arena, Mapping::Access::read_write)) {
    if (end > file->size_bytes) return views_.end();
    auto mapping = Mapping::map(file->descriptor, end - start, Mapping::Access::read_write, start);
    if (mapping) {
      View view{std::move(mapping).value(), file->size_bytes, file->pages, releases_};
      const auto made = views_.emplace(std::pair(key.arena, start), std::move(view)).first;
      if (file->pages == Pages::huge) ++huge_views_;
      return made;
    }
  }
  refused_arenas_.insert(key.arena);
  return views_.end();
}

Window::Views::iterator Window::unmap(Views::iterator view) noexcept {
  cache_ = {};
  if (view->second.pages == Pages::huge) --huge_views_;
  return views_.erase(view);
}

// A view that still holds other live regions is mapped again when they are next accessed.
void Window::unmap_dead_views() noexcept {
  // Pairs with the increment in `Regions::note_release`.
  releases_ = table().releases().load(std::memory_order_acquire);
  refused_arenas_.clear();
  for (auto view = views_.begin(); view != views_.end();) {
    const bool is_live = table().region(view->second.region_id, view->second.nonce).is_live();
    view = is_live ? std::next(view) : unmap(view);
  }
}

// No offset of an arena is used twice, so these pages cannot be another region's.
void Window::clean_up_after(const KeyFields& key) noexcept {
  if (is_live(key)) return;
  CachedRegion& cached = cache_[key.region_id % cache_.size()];
  if (cached.id == key.region_id) cached = {};
  const auto view = view_before(key);
  if (view == views_.end() || view->second.pages == Pages::huge) return;
  const MutableBytes mapped = view->second.mapping.bytes();
  const std::size_t offset = key.arena_offset - view->first.second;
  if (offset > mapped.size() || footprint_bytes(key) > mapped.size() - offset) return;
  free_shared_pages(mapped.subspan(offset, footprint_bytes(key)), mapped);
}

}  // namespace keel::detail
