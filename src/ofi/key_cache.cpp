// A reply only fills an entry that has been asked for, so no peer can make the cache grow.
#include "ofi/key_cache.hpp"

#include "ofi/requests.hpp"

namespace keel::ofi {

const KnownKey* KeyCache::find(Connection connection, std::uint64_t key) const noexcept {
  const auto found = entries_.find({connection, key});
  return found != entries_.end() && found->second ? &*found->second : nullptr;
}

void KeyCache::ask(Connection connection, const Extent& extent) {
  // The client's key may belong to another region by now.
  const KnownKey* known = find(connection, extent.key);
  if (known != nullptr && !known->covers(extent)) forget(connection, extent.key);
  if (entries_.contains({connection, extent.key})) return;
  if (entries_.size() == max_cached_keys) entries_.clear();
  entries_.try_emplace({connection, extent.key});
  const KeyRequest request{extent.key};
  const Request sent =
      worker_.send_active(connection, key_request_handler, {&request, sizeof request}, {});
  if (is_refused(sent)) forget(connection, extent.key);
  free_request(worker_, sent);
}

void KeyCache::forget(Connection connection, std::uint64_t key) noexcept {
  entries_.erase({connection, key});
}

void KeyCache::on_reply(const ActiveMessage& message) {
  ConstBytes packed = message.header;
  const std::optional<KeyReply> reply = take_head<KeyReply>(packed);
  const auto entry = reply ? entries_.find({message.message.source, reply->key}) : entries_.end();
  if (entry == entries_.end() || reply->status == Status::unsupported) return;
  if (reply->status == Status::ok) {
    if (const Result<RemoteKey> key = RemoteKey::unpack(packed)) {
      entry->second = KnownKey{*key, reply->origin};
      return;
    }
  }
  entries_.erase(entry);  // so that the next access asks again
}

void KeyCache::on_disconnect(Connection connection) noexcept {
  entries_.erase(entries_.lower_bound({connection, 0}),
                 entries_.upper_bound({connection, UINT64_MAX}));
}

}  // namespace keel::ofi
