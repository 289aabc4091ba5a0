// What the verbs transport itself says to its peer. All fields are little-endian.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "mem/rkey.hpp"

namespace keel::detail::ib {

/// The size of every receive buffer: an eager payload of 8 KiB, with any header.
inline constexpr std::size_t slot_bytes = 8192 + 4096 + 128;
/// The memory that a card's `page` opens to reading.
inline constexpr std::size_t page_bytes = 4096;

struct QueueName {
  std::uint32_t number = 0;
  std::uint32_t first_packet = 0;
};

/// One side's part of a lane. One to `most_gids` of `Gid` follow; an answer has the chosen one.
struct QpAddress {
  static constexpr std::size_t most_gids = 48;  // all that an UPGRADE has room for

  std::uint8_t version = 1;
  std::uint8_t mtu = 0;           // 1 for 256 bytes, up to 5 for 4096
  std::uint8_t reads = 0;         // how many reads and atomics it serves at once
  std::uint8_t chosen_index = 0;  // in an answer: the `index` of the offer's GID to use
  std::uint16_t lid = 0;
  std::uint16_t credits = 0;
  QueueName messages{};
  QueueName outgoing{};  // for its accesses to the other's memory
  QueueName incoming{};
  Rkey page{};
  /// The port's partition keys, the best first, and then zeros. An answer has the chosen one.
  std::array<std::uint16_t, 8> pkeys{0xffff};
};
static_assert(sizeof(QpAddress) == 64);

enum class Content : std::uint8_t {
  frame = 1,
  chunk = 2,  // a stream's ID, and a part of its bytes
  grant = 3,  // nothing; it takes no credit
};

/// The immediate data of every send.
struct Label {
  static constexpr std::uint8_t last_credit = 1;  // its sender could do with a larger window

  Content content{};
  std::uint8_t flags = 0;
  std::uint16_t credits = 0;
};
static_assert(sizeof(Label) == 4);

/// Replaces the queue pairs that a denied access has put into error. It goes by the introducer.
struct Renewal {
  enum class Type : std::uint8_t { ask = 0x81, answer = 0x82 };

  Type type{};
  std::uint8_t is_guess = 0;  // a read has gone unanswered, and its denial may have been lost
  std::array<std::uint8_t, 6> reserved{};
  QueueName queue;
};
static_assert(sizeof(Renewal) == 16);

}  // namespace keel::detail::ib
