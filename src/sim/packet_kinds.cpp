// Names the kinds of packet. The compiler demands a case for each new `PacketType`.
#include "sim/packet_kinds.hpp"

#include "keel/sim.hpp"

namespace keel::detail::sim {

std::string_view name_of(PacketType kind) noexcept {
#define KEEL_NAME(type)  \
  case PacketType::type: \
    return #type
  switch (kind) {
    KEEL_NAME(hello);
    KEEL_NAME(challenge);
    KEEL_NAME(request);
    KEEL_NAME(accept);
    KEEL_NAME(refuse);
    KEEL_NAME(eager_tag);
    KEEL_NAME(eager_active);
    KEEL_NAME(rts_tag);
    KEEL_NAME(rts_active);
    KEEL_NAME(rtr);
    KEEL_NAME(fin);
    KEEL_NAME(cancel);
    KEEL_NAME(credit);
    KEEL_NAME(close);
    KEEL_NAME(close_ack);
    KEEL_NAME(ping);
    KEEL_NAME(pong);
    KEEL_NAME(wake);
    KEEL_NAME(put);
    KEEL_NAME(get);
    KEEL_NAME(atomic);
    KEEL_NAME(flush);
    KEEL_NAME(answer);
    KEEL_NAME(recall);
    KEEL_NAME(credit_return);
    KEEL_NAME(abort);
    KEEL_NAME(active_credit);
    case PacketType::upgrade:  // rules cannot name it, since no user's world has upgrades
      break;
  }
#undef KEEL_NAME
  return kind == stream_data ? "data" : "";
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
