// The keys of peers' regions. A libfabric key has 64 bits and Keel's has more, so an initiator asks
// the target for Keel's along with its first access to a region.
//
// Nothing tells the initiator that a region has been closed. Keel refuses an access with a stale
// key, and direct_path.hpp says what happens then.
#pragma once

#include <map>

#include "keel/worker.hpp"
#include "ofi/wire.hpp"

namespace keel::ofi {

struct KnownKey {
  RemoteKey key;
  /// The address by which peers name the region's first byte.
  std::uint64_t origin = 0;

  [[nodiscard]] bool covers(const Extent& extent) const noexcept {
    const std::uint64_t offset = extent.address - origin;
    return offset <= key.size_bytes() && extent.size_bytes <= key.size_bytes() - offset;
  }
};

class KeyCache {
 public:
  explicit KeyCache(Worker& worker) : worker_(worker) {}

  /// Null unless the target has given its key.
  [[nodiscard]] const KnownKey* find(Connection connection, std::uint64_t key) const noexcept;
  /// Asks the target for the key to `extent`, unless it has been asked already.
  void ask(Connection connection, const Extent& extent);
  void forget(Connection connection, std::uint64_t key) noexcept;

  void on_reply(const ActiveMessage& message);
  void on_disconnect(Connection connection) noexcept;

 private:
  Worker& worker_;
  /// An entry is empty while its reply is awaited, and if the target keeps its key to itself.
  std::map<std::pair<Connection, std::uint64_t>, std::optional<KnownKey>> entries_;
};

}  // namespace keel::ofi
