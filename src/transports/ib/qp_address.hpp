// Reads a peer's card, and works out the path to it.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "transports/ib/adapter.hpp"
#include "transports/ib/wire.hpp"

namespace keel::detail::ib {

struct PeerCard {
  QpAddress card;
  std::vector<Gid> gids;
};

/// All that a lane's queue pairs need to reach their peers.
struct Path {
  ibv_ah_attr address{};
  ibv_mtu mtu{};
  std::uint8_t peer_reads = 0;
  Gid own_gid;
  Gid peer_gid;
  Pkey pkey{};  // of this side
};

[[nodiscard]] Bytes pack_card(const QpAddress& card, std::span<const Gid> gids);
Result<PeerCard> parse_card(ConstBytes bytes);

/// From one of `here`'s addresses to the peer's that is most like it.
Result<Path> choose_path(const Config& config, std::uint8_t port, const PortState& here,
                         const PeerCard& peer);

/// The peer's end, such as "LID 7" or "RoCE v2 10.0.0.7".
[[nodiscard]] std::string to_string(const Path& path);

}  // namespace keel::detail::ib
