// Each mapping has a window of its own, since an endpoint's may move and unmap its views.
#include "mem/remote_memory.hpp"

#include "mem/window.hpp"

namespace keel::detail {
namespace {

struct RemoteMapping : NonMovable {
  explicit RemoteMapping(const KeyFields& its_key) noexcept : key(its_key) {}
  ~RemoteMapping() {
    if (start != nullptr && fork_count.load(std::memory_order_relaxed) == forks)
      window.clean_up_after(key);
  }

  const KeyFields key;
  const std::uint32_t forks = fork_count.load(std::memory_order_relaxed);
  Window window;
  std::byte* start = nullptr;
};

}  // namespace

Result<RemoteMemory> map_remote_memory(int process, const KeyFields& key) {
  if (!allows(key.rights, Rights::read) || !allows(key.rights, Rights::write))
    return Error{Status::access_denied, "mapping a region takes the rights to read and to write"};
  if (key.arena.inode == 0)
    return Error{Status::unreachable, "only a region from allocate can be mapped"};
  if (process == 0)
    return Error{Status::unreachable,
                 "the endpoint does not share memory with its peer, or not yet"};
  const auto mapping = std::make_shared<RemoteMapping>(key);
  if (mapping->window.open(process, key)) {
    if (!mapping->window.is_live(key))
      return Error{Status::invalid_key, "the region has been deregistered"};
    mapping->start = mapping->window.locate(key);
  }
  if (mapping->start == nullptr)
    return Error{Status::unreachable,
                 "the region's file cannot be opened through /proc, or mapped"};
  return KeyAccess::make(mapping, {mapping->start, key.size_bytes});
}

}  // namespace keel::detail
