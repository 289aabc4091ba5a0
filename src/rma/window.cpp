// Maps a peer's files on first use, and unmaps those that it has given up.
#include "rma/window.hpp"

#include "rma/shared_file.hpp"

namespace keel::detail {

// A worker has one table for life, so only a key that is wrong can name another.
void Window::map_table(int process, const KeyFields& key) {
  if (key.live_table.inode == 0 || !table_.bytes().empty()) return;
  table_inode_ = key.live_table.inode;
  process_ = process;
  auto table = map_from_process(process, key.live_table, Mapping::Access::read_only);
  if (table && table->bytes().size() == LiveTable::size_bytes) table_ = std::move(*table);
}

void Window::choose_arena(const FileName& name) {
  const LiveTable table(table_.bytes());
  const std::uint64_t dropped = table.dropped_arenas().load();
  if (std::exchange(dropped_, dropped) != dropped) {
    std::erase_if(arenas_, [&](const auto& entry) {
      return table.arena(entry.second.name).load() != entry.first;
    });
  }
  auto found = arenas_.find(name.inode);
  if (found == arenas_.end()) {
    auto mapping = map_from_process(process_, name, Mapping::Access::read_write);
    found = arenas_.emplace(name.inode, MappedArena{name, std::move(mapping).value_or(Mapping())})
                .first;
  }
  recent_inode_ = name.inode;
  recent_ = found->second.mapping.bytes();
}

}  // namespace keel::detail
