// Names the kinds of packet.
#include "sim/packet_kinds.hpp"

#include "keel/sim.hpp"

namespace keel::detail::sim {

std::string_view name_of(PacketType kind) noexcept {
  if (kind == PacketType::upgrade) return {};  // no user's world has upgrades, so no rule names it
  return kind == stream_data ? "data" : packet_name(kind);
}

std::optional<PacketType> find_packet_kind(std::string_view name) noexcept {
  for (unsigned value = 0; value <= UINT8_MAX && !name.empty(); ++value) {
    const auto kind = static_cast<PacketType>(value);
    if (name_of(kind) == name) return kind;
  }
  return std::nullopt;
}

}  // namespace keel::detail::sim

std::vector<std::string_view> keel::sim::packet_kinds() {
  std::vector<std::string_view> names;
  for (unsigned value = 0; value <= UINT8_MAX; ++value) {
    const std::string_view name = detail::sim::name_of(static_cast<detail::PacketType>(value));
    if (!name.empty()) names.push_back(name);
  }
  return names;
}
