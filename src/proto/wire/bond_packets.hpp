// The packets with which a bond joins lanes, and keeps its flow whole across them. The *flow* is
// all that one side of an endpoint sends, in order: the bytes of its frames and of its streams. A
// *position* counts those bytes, and so is their sequence number. These packets are no part of it.
#pragma once

#include <compare>
#include <cstdint>

#include "proto/wire/packets.hpp"

namespace keel::detail {

/// How much of a flow may be unacknowledged before its sender waits. It may overshoot by a chunk.
inline constexpr std::uint64_t flow_window_bytes = std::uint64_t{32} << 20;

/// Whether a packet of an open lane is the bond's own.
[[nodiscard]] constexpr bool is_bond_packet(PacketType type) noexcept {
  return type >= PacketType::ack && type <= PacketType::goodbye;
}

/// Numbers the ways from one side of a bond to the other. A lower number is preferred, and each
/// path has at most one lane.
class PathId {
 public:
  /// The paths over verbs are the pairs of the two sides' first `most_rdma_ports` ports.
  static constexpr std::uint8_t most_rdma_ports = 2;
  static constexpr std::uint8_t rdma_count = most_rdma_ports * most_rdma_ports;
  /// The client's paths come first, and then as many that the server dials.
  static constexpr std::uint8_t count_per_side = 16;

  constexpr PathId() = default;
  static constexpr PathId of_link(bool is_clients, std::uint8_t link) noexcept {
    return {is_clients, rdma_count + link};
  }
  /// Ports of the same number come first, since hosts are mostly cabled alike.
  static constexpr PathId of_ports(bool is_clients, std::uint8_t own, std::uint8_t peers) noexcept {
    return {is_clients, (own ^ peers) * most_rdma_ports + own};
  }

  [[nodiscard]] constexpr bool is_valid() const noexcept { return number_ < 2 * count_per_side; }
  [[nodiscard]] constexpr bool is_dialled_by_client() const noexcept {
    return number_ < count_per_side;
  }
  [[nodiscard]] constexpr bool is_upgraded() const noexcept { return place() < rdma_count; }
  /// Whether both lead the same way, whichever side has dialled them.
  [[nodiscard]] constexpr bool has_same_ends(PathId other) const noexcept {
    return place() == other.place();
  }
  // NOLINTNEXTLINE(modernize-use-nullptr): Clang 14 takes the 0 of a comparison for a pointer
  constexpr auto operator<=>(const PathId&) const = default;

 private:
  constexpr PathId(bool is_clients, int place) noexcept
      : number_(static_cast<std::uint8_t>(is_clients ? place : count_per_side + place)) {}
  [[nodiscard]] constexpr int place() const noexcept { return number_ % count_per_side; }

  std::uint8_t number_ = 0;
};

/// Takes the place of REQUEST on a further lane, and JOINED that of ACCEPT.
struct Join {
  PacketType type = PacketType::join;
  PathId path{};
  std::array<std::uint8_t, 6> reserved{};
  Token proof{};
  std::uint64_t received = 0;  // as in an ACK
};
static_assert(sizeof(Join) == 32);

/// An ACK, a DROP or a GOODBYE. Each acknowledges the peer's flow.
struct BondControl {
  static constexpr std::uint8_t wants_ack = 1;  // its sender waits for one

  PacketType type;
  std::uint8_t flags = 0;
  PathId path{};  // drop: the sender has closed this path's lanes, up to `serial`
  std::array<std::uint8_t, 5> reserved{};
  std::uint64_t serial = 0;
  std::uint64_t received = 0;  // the position up to which the sender has the peer's flow
};
static_assert(sizeof(BondControl) == 24);

/// Says at which position the next bytes of its lane lie. Without one, they follow the last.
struct Seek {
  static constexpr std::uint8_t padding = 1;  // they only measure the lane's speed

  PacketType type = PacketType::seek;
  std::uint8_t flags = 0;
  std::uint16_t reserved = 0;
  std::uint32_t chunk_bytes = 0;  // that many of them lie in their stream from `stream_offset` on
  std::uint64_t position = 0;
  std::uint64_t stream_offset = 0;
};
static_assert(sizeof(Seek) == 24);

}  // namespace keel::detail
