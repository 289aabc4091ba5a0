// The C++ key that lies inside a `keel_key_t`.
#pragma once

#include <new>

#include "capi/handles.hpp"

namespace keel::capi {

/// The contents of a `keel_key_t`. The mark shows that `keel_unpack_key` has filled it.
struct MarkedKey {
  static constexpr std::uint64_t unpacked = 0x6b65'656c'5f6b'6579;
  std::uint64_t mark;
  RemoteKey key;
};
static_assert(sizeof(MarkedKey) <= sizeof(keel_key_t));
static_assert(alignof(MarkedKey) == alignof(keel_key_t));  // NOLINT(misc-redundant-expression)
static_assert(std::is_trivially_copyable_v<MarkedKey>);

[[nodiscard]] inline const RemoteKey& remote_key(const keel_key_t* key) {
  if (need(key, "the key is null").opaque[0] != MarkedKey::unpacked) {
    refuse("the key is not from keel_unpack_key", Status::invalid_key);
  }
  return std::launder(reinterpret_cast<const MarkedKey*>(key))->key;
}

}  // namespace keel::capi
