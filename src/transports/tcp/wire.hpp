// What the TCP transport itself puts on a connection. All fields are little-endian.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "transports/lane.hpp"

namespace keel::detail::tcp {

enum class Role : std::uint32_t {
  data = 1,
  // Version 1 opened two connections to another host. The first gets as far as the handshake, which
  // refuses its version, and the second is closed.
  version_1_data = 2,
  version_1_extra = 3,
};

inline constexpr std::array<char, 4> preface_magic{'\x89', 'K', 'E', 'L'};

/// The connector's first bytes. Their size, magic and role are the same in every version of Keel,
/// so that two versions get far enough to tell each other that they differ.
struct Preface {
  static constexpr std::uint64_t knows_heartbeats = 0x3254'4145'4254'5248;  // "HRTBEAT2"

  static constexpr Preface of_connection(std::uint16_t source, std::uint16_t target) noexcept {
    return {.role = Role::data,
            .features = knows_heartbeats,
            .source_port = source,
            .target_port = target};
  }

  std::array<char, 4> magic = preface_magic;
  Role role{};
  std::uint64_t features = 0;  // version 1 has random bytes from here on
  // The connection's ports as the connector sees them.
  std::uint16_t source_port = 0;
  std::uint16_t target_port = 0;
  std::uint32_t reserved = 0;
};
static_assert(sizeof(Preface) == 24);

enum class Kind : std::uint32_t {
  frame = 1,
  chunk = 2,      // a part of a stream
  refusal = 3,    // all that an acceptor sends if it has no descriptor or memory for the connection
  heartbeat = 4,  // keeps an idle connection open; as the acceptor's first record, reports a proxy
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
  // The kernel often puts a write at the start of a page. On some AMD processors its copy is many
  // times slower if that moves the bytes by 1 to 31 within their pages, as a short header would for
  // a buffer from `mmap` or `malloc`.
  std::array<std::byte, 48> padding{};
};
static_assert(sizeof(ChunkHeader) == 64);

inline constexpr Prefix refusal{0, Kind::refusal};
inline constexpr Prefix heartbeat{0, Kind::heartbeat};
inline constexpr std::size_t max_chunk_bytes = std::size_t{1024} * 1024;

/// Copies a frame, with its prefix, to contiguous memory.
inline void lay_out(std::byte* to, const Prefix& prefix, ConstBytes head, Pieces payload) {
  const auto put = [&](ConstBytes bytes) {
    copy_bytes(to, bytes.data(), bytes.size());
    to += bytes.size();
  };
  put(bytes_of(prefix));
  put(head);
  for (const ConstBytes piece : payload) put(piece);
}

}  // namespace keel::detail::tcp
