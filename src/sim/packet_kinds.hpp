// The kinds of packet that rules and traces know: every `PacketType`, and a stream's bytes.
#pragma once

#include <string_view>

#include "proto/wire/packets.hpp"

namespace keel::detail::sim {

/// A part of a rendezvous payload. No real packet has this type.
inline constexpr PacketType stream_data{0};

/// Empty if there is no such kind.
[[nodiscard]] inline std::string_view name_of(PacketType kind) noexcept {
  if (kind == PacketType::upgrade) return {};  // no user's world has upgrades, so no rule names it
  return kind == stream_data ? "data" : packet_name(kind);
}

}  // namespace keel::detail::sim
