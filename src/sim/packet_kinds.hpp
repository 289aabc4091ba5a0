// The kinds of packet that rules and traces know: every `PacketType`, and a stream's bytes.
#pragma once

#include <optional>
#include <string_view>

#include "proto/wire/packets.hpp"

namespace keel::detail::sim {

/// A part of a rendezvous payload. No real packet has this type.
inline constexpr PacketType stream_data{0};

/// Empty if there is no such kind.
[[nodiscard]] std::string_view name_of(PacketType kind) noexcept;
[[nodiscard]] std::optional<PacketType> find_packet_kind(std::string_view name) noexcept;

}  // namespace keel::detail::sim
