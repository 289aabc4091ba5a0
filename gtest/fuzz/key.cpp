// Fuzzes packed remote keys, through the checksum and into each operation that takes one.
#include "fuzz/input.hpp"

namespace keel::detail::scripted {
namespace {

Bytes any_key(Input& input) {
  if (input.one_in(16)) return input.bytes(200);
  KeyFields fields = KeyAccess::fields(key_of(identity_of(1)));
  fields.address = input.near({Wire::memory_address, 1, UINT64_MAX});
  fields.size_bytes = input.near({large_bytes, 0, UINT64_MAX});
  fields.arena.inode = input.below(2);
  fields.arena_offset = input.near({0, 1, UINT64_MAX - 7});
  Bytes packed = pack_key(fields);
  packed.resize(packed.size() - 8);
  packed = input.damage(packed);
  const Token checksum = keyed_hash({}, {packed});
  append(packed, std::span(checksum).first(8));
  return input.damage(packed);
}

void try_key(Input& input, const RemoteKey& key) {
  Ledger ledger;
  Rig rig;
  const Party peer = Party::connected(rig, 1);
  const std::uint64_t offset = input.near({0, 4, large_bytes - 8, large_bytes, UINT64_MAX - 7});
  for (const Rights right : {Rights::read, Rights::write, Rights::atomic}) {
    peer.wire->frames.clear();
    (void)ledger.post(rig.worker, 8, [&](Bytes& buffer) {
      if (right == Rights::read) return rig.worker.get(peer.endpoint, key, offset, buffer);
      if (right == Rights::write) return rig.worker.put(peer.endpoint, key, offset, buffer);
      return rig.worker.atomic(peer.endpoint, key, offset, {}, buffer.data());
    });
    const bool is_allowed = (key.rights() | right) == key.rights() && key.size_bytes() >= 8 &&
                            offset <= key.size_bytes() - 8;
    require(is_allowed || peer.wire->frames.empty(), "a command that its key forbids");
  }
  rig.worker = {};
  ledger.require_each_completed_once();
}

}  // namespace
}  // namespace keel::detail::scripted

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using keel::detail::scripted::require;
  keel::detail::scripted::Input input(data, size);
  const keel::detail::Bytes packed = keel::detail::scripted::any_key(input);
  const keel::detail::Bytes exact(packed.begin(), packed.end());  // with no spare capacity
  const auto key = keel::RemoteKey::unpack(exact);
  require(key.ok() || !key.error().message.empty(), "an error has no message");
  if (key) keel::detail::scripted::try_key(input, key.value());
  return 0;
}
