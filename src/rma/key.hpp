// What a remote key says, and the checks that both sides make with it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <new>

#include "base/bytes.hpp"
#include "base/crypto.hpp"
#include "base/device_key.hpp"
#include "base/peer_file.hpp"
#include "rma/atomics.hpp"
#include "rma/packets.hpp"

namespace keel::detail {

struct KeyFields {
  std::uint64_t region_id = 0;
  std::uint64_t nonce = 0;  // random, never zero: it makes the key unguessable
  std::uint64_t address = 0;
  std::uint64_t size_bytes = 0;
  Rights rights = Rights::none;
  std::array<std::uint8_t, 7> reserved{};
  Token incarnation{};
  FileName live_table;
  FileName arena;  // of a region that was allocated
  std::uint64_t arena_offset = 0;
  DeviceKey device{};  // it is packed as a section, after all the above

  [[nodiscard]] Verdict check(std::uint64_t offset, std::uint64_t length,
                              Rights right) const noexcept {
    if (nonce == 0) return Verdict::invalid_key;
    if ((rights | right) != rights) return Verdict::access_denied;
    if (offset > size_bytes || length > size_bytes - offset) return Verdict::out_of_bounds;
    return Verdict::done;
  }

  [[nodiscard]] Verdict check(std::uint64_t offset, const Atomic& atomic,
                              Rights right) const noexcept {
    if (!is_valid(atomic)) return Verdict::invalid_atomic;
    const std::size_t width = width_bytes(atomic.type);
    const Verdict verdict = check(offset, width, right);
    const bool is_aligned = ((address + offset) & (width - 1)) == 0;
    return verdict == Verdict::done && !is_aligned ? Verdict::invalid_atomic : verdict;
  }
};
static_assert(offsetof(KeyFields, device) == 96);

[[nodiscard]] Bytes pack_key(const KeyFields& fields);

struct KeyAccess {
  static_assert(sizeof(KeyFields) <= sizeof(RemoteKey::fields_));

  [[nodiscard]] static const KeyFields& fields(const RemoteKey& key) noexcept {
    return *std::launder(reinterpret_cast<const KeyFields*>(key.fields_.data()));
  }
  [[nodiscard]] static RemoteKey make(const KeyFields& fields) noexcept {
    RemoteKey key;
    new (key.fields_.data()) KeyFields(fields);
    return key;
  }
};

}  // namespace keel::detail
