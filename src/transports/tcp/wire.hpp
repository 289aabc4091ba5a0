// What the TCP transport itself puts on a connection. All fields are little-endian.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/crypto.hpp"
#include "transports/lane.hpp"

namespace keel::detail::tcp {

enum class Role : std::uint32_t {
  lone_data = 1,  // carries a lane that has no sentinel
  data = 2,       // carries a lane whose sentinel has the same token
  sentinel = 3,
};

inline constexpr std::array<char, 4> preface_magic{'\x89', 'K', 'E', 'L'};

/// The dialer's first bytes on each connection. It is the same in every version of Keel, so that
/// two versions get far enough to tell each other that they differ.
struct Preface {
  std::array<char, 4> magic = preface_magic;
  Role role{};
  Token token{};
};
static_assert(sizeof(Preface) == 24);

enum class Kind : std::uint32_t {
  frame = 1,
  chunk = 2,    // a part of a stream
  refusal = 3,  // all that an acceptor sends if it has no descriptor for the connection
};

struct Prefix {
  std::uint32_t size_bytes;  // of what follows the header
  Kind kind;

  bool operator==(const Prefix&) const = default;
};
static_assert(sizeof(Prefix) == 8);

struct ChunkHeader {
  Prefix prefix;
  StreamId stream;
};
static_assert(sizeof(ChunkHeader) == 16);

inline constexpr Prefix refusal{0, Kind::refusal};
inline constexpr std::size_t max_chunk_bytes = std::size_t{1024} * 1024;

}  // namespace keel::detail::tcp
