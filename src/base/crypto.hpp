// Random bytes and keyed hashes, from libsodium.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>

#include "keel/buffers.hpp"

namespace keel::detail {

/// 128 bits: a secret, a nonce, a proof or an incarnation.
using Token = std::array<std::byte, 16>;

/// Fills `bytes` from the system's generator.
void fill_random(MutableBytes bytes);

/// BLAKE2b of the concatenated `parts`, keyed with `key`.
[[nodiscard]] Token keyed_hash(const Token& key, std::initializer_list<ConstBytes> parts);

/// Compares in constant time.
[[nodiscard]] bool same_secret(const Token& one, const Token& other);

}  // namespace keel::detail
